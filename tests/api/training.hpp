// A handle together with the parameters and gradients that its caller would own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

constexpr size_t kBuffersSize = sizeof(opt_buffers);

struct Training {
  // Parameters and gradients are random, and depend on the tensor's name alone.
  explicit Training(Model description);

  opt_optimizer *raw() const { return handle.raw(); }

  // Replaces the gradients with those of a batch, times `scale`.
  void draw(uint64_t batch, double scale = 1);

  // One entry per tensor.
  std::vector<opt_buffers> buffers();
  std::vector<opt_buffers> buffers_without_grads();

  Outcome step() { return handle.step(buffers()); }
  Outcome step_accumulated() { return handle.step(buffers_without_grads()); }
  Outcome step_in_parts(const std::vector<opt_buffers> &entries) const;
  Outcome measure(size_t tensor);
  Outcome update(size_t tensor);
  Outcome finish() const { return call(opt_finish, raw()); }
  Outcome accumulate(const std::vector<opt_buffers> &entries, double weight) const;
  Outcome accumulate(double weight = 1) { return accumulate(buffers(), weight); }

  // Takes `steps` steps, each on the batch that has the number of the handle's step.
  void train(int steps, double scale = 1);

  // A tensor's state, with its parameters and its weights for evaluation.
  State tensor_progress(size_t tensor) const;

  // That of every tensor, with the step count: what two equivalent runs share.
  State progress() const;

  // All that a caller can observe: progress, options, schedules and a checkpoint's bytes.
  State snapshot() const;

  // Empty during a step in parts, which cannot be saved.
  std::vector<uint8_t> checkpoint() const;

  Model model;
  std::vector<Tensor> tensors;
  Handle handle;
  std::vector<Array> params;
  std::vector<Array> grads;
};

// Three matrices in one group, "all", with the options that give `rule` the most state.
Model matrices(const std::string &rule, const Options &handle_options = {},
               const Options &group_options = {}, opt_type type = OPT_F32);

// One vector in one group, "all".
Model one_vector(const std::string &rule, size_t n, const Options &handle_options = {},
                 const Options &group_options = {}, opt_type type = OPT_F32);

Outcome set_schedule(const Handle &handle, const char *name,
                     const std::vector<opt_segment> &segments, int64_t start = 0,
                     const char *group = nullptr);
double scheduled(const Handle &handle, const char *name, const char *group = nullptr);

Outcome write_state(const Handle &handle, size_t tensor, const std::string &name,
                    const std::vector<double> &values);

// The arrays back to back.
Array join(const std::vector<Array> &arrays);

double mean(const std::vector<double> &values);

}  // namespace optstep::test
