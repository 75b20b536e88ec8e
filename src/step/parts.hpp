// What is known so far of a step that is taken in parts.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "step/grad_stats.hpp"

namespace optstep {

class Parts {
 public:
  enum class Phase { closed, measuring, updating, skipping };

  explicit Parts(std::size_t tensors) : parts_(tensors) {}

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool is_measured(std::size_t tensor) const {
    return parts_[tensor].stats.has_value();
  }
  [[nodiscard]] bool is_updated(std::size_t tensor) const { return parts_[tensor].is_updated; }

  // These two are empty if the caller left measuring out. `total` adds the tensors in their own
  // order, as a whole step does, and finds their faults under the loss scale that is now in force.
  [[nodiscard]] std::optional<GradStats> total(const Model &model, double unscale) const;
  // It takes no time, and has the norm of `total` once every tensor is measured or the step
  // decided.
  [[nodiscard]] const std::optional<GradStats> &so_far() const { return so_far_; }

  // `stats` is empty for a tensor that stands still.
  void record(const Model &model, std::size_t tensor, const std::optional<GradStats> &stats,
              double unscale);
  void decide(bool is_taken, const std::optional<GradStats> &total) {
    phase_ = is_taken ? Phase::updating : Phase::skipping;
    so_far_ = total;
  }
  void mark_updated(std::size_t tensor) { parts_[tensor].is_updated = true; }
  void close() noexcept;

 private:
  struct Part {
    std::optional<GradStats> stats;
    double unscale = 0;  // under which it was measured; 0 until then
    bool is_updated = false;
  };

  Phase phase_ = Phase::closed;
  std::vector<Part> parts_;
  std::size_t recorded_ = 0;
  std::optional<GradStats> so_far_;
};

}  // namespace optstep
