// A handle with its parameters, on gradients that depend on a seed alone.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

enum class Params { without, with };

class Trainer : public Handle {
 public:
  explicit Trainer(const Model &model);

  // Steps with the seeds first, first + 1, ...
  Trainer &train(int steps, uint64_t first = 0);
  Trainer &accumulate(uint64_t seed, double weight, double scale = 1);
  Trainer &schedule(const char *name, const std::vector<opt_segment> &segments, int64_t start = 0);
  Trainer &set_note(const std::string &key, const std::string &value);
  std::string note(const std::string &key) const;

  std::string save(Params params = Params::with) const;
  Outcome load(const std::string &bytes, uint32_t flags = 0, Params params = Params::with);
  Outcome save_file(const std::string &path) const;
  Outcome load_file(const std::string &path);

  // Without gradients.
  const std::vector<opt_buffers> &list() const { return list_; }
  const Array &params(size_t tensor) const { return params_[tensor]; }
  size_t loaded() const { return loaded_; }

 private:
  std::vector<opt_buffers> with_gradients(uint64_t seed, double scale);

  std::vector<Array> params_;
  std::vector<Array> grads_;
  std::vector<opt_buffers> list_;
  size_t loaded_ = 0;
};

// One group, "all".
Model model_of(const std::string &rule, const Options &of_group = {}, const Options &of_handle = {},
               const std::vector<Tensor> &tensors = {{"w", {3, 5}}, {"b", {5}}});

// Small, with each dtype and each kind of record. version1.safetensors describes it.
Model varied_model();
// Two steps into a run with a schedule and a note, and one piece into the third.
Trainer varied_run();

}  // namespace optstep::test
