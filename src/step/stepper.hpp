// A step is: bind, measure, decide, update, commit. Nothing changes before the decision, and
// nothing fails after it.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string_view>

#include "step/binder.hpp"
#include "step/parts.hpp"
#include "step/progress.hpp"
#include "step/scheme.hpp"
#include "step/updater.hpp"

namespace optstep {

// It allocates all of its scratch when it is made.
class Stepper {
 public:
  Stepper(const Model &model, const Settings &settings, const Store &store, Progress progress);

  void step(const Context &context, const BufferList &buffers);
  void accumulate(const Context &context, const BufferList &buffers, double weight);
  void discard(const Context &context);

  // The step in parts.
  void measure(const Context &context, std::size_t tensor, const Buffers &buffers);
  void update(const Context &context, std::size_t tensor, const Buffers &buffers);
  void finish(const Context &context);
  // These fail while a step in parts is under way, or once it has begun to update.
  void require_between_steps(std::string_view action) const;
  void require_no_updates(std::string_view action) const;

  [[nodiscard]] const Progress &progress() const { return progress_; }
  // These two take in the step that is under way.
  [[nodiscard]] double grad_norm() const;
  [[nodiscard]] bool skipped() const;

  // Whether every group that is not frozen says so, and there is one.
  [[nodiscard]] bool has_converged(const Context &context) const;

  // Fails unless some tensor's plan takes a loss.
  void set_loss(double loss);
  void set_step(std::uint64_t step) noexcept { progress_.step = step; }
  void set_loss_scale(double scale) noexcept { progress_.loss_scale.value = scale; }
  void set_good_steps(std::uint64_t steps) noexcept { progress_.loss_scale.good_steps = steps; }
  void reset(const Settings &settings) noexcept;
  // For a tensor that is about to change its shape, and has no accumulated gradient.
  void resize(std::size_t index, const TensorSpec &spec);
  // For when a group freezes or thaws.
  void forget_buffers() noexcept { binder_.forget(); }

 private:
  [[nodiscard]] const Accumulator *accumulated() const {
    return progress_.accumulator.is_pending() ? &progress_.accumulator : nullptr;
  }
  // An accumulated gradient is unscaled already.
  [[nodiscard]] double unscale() const {
    return accumulated() != nullptr ? 1 : 1 / progress_.loss_scale.value;
  }
  [[nodiscard]] double norm_of(const GradStats *stats) const;

  [[nodiscard]] Scrutiny vet(const Context &context, const JobList &all) const;
  // Fails, or returns whether the step goes ahead; if so the updater is ready.
  bool decide(const Context &context, const GradStats *stats);
  void decide_parts(const Context &context);
  void require_separable(const Model &model) const;
  void commit(const Context &context, bool is_taken, const GradStats *stats) noexcept;

  Progress progress_;
  Binder binder_;
  Updater updater_;
  Parts parts_;
  std::set<std::size_t> inseparable_groups_;       // they take no step in parts
  std::map<std::size_t, const Scheme *> vetters_;  // by group
  bool takes_loss_ = false;
};

}  // namespace optstep
