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
  [[nodiscard]] bool is_measured(std::size_t tensor) const { return parts_[tensor].is_measured; }
  [[nodiscard]] bool is_updated(std::size_t tensor) const { return parts_[tensor].is_updated; }

  // The sum in the tensors' order, as in a whole step, with faults judged under this loss scale.
  // Empty if nothing was measured.
  [[nodiscard]] std::optional<GradStats> total(const Model &model, double unscale) const;
  // The running sum, in the order of the calls. It becomes `total` once every tensor is measured
  // or the step is decided.
  [[nodiscard]] const std::optional<GradStats> &so_far() const { return so_far_; }

  // `stats` is null for a tensor that stands still.
  void record(const Model &model, std::size_t tensor, const GradStats *stats, double unscale);
  void decide(bool is_taken, const std::optional<GradStats> &total) {
    phase_ = is_taken ? Phase::updating : Phase::skipping;
    so_far_ = total;
  }
  void mark_updated(std::size_t tensor) { parts_[tensor].is_updated = true; }
  void close() noexcept;

 private:
  struct Part {
    GradStats stats;
    double unscale = 0;  // under which it was measured; 0 until then
    bool is_measured = false;
    bool is_updated = false;
  };

  Phase phase_ = Phase::closed;
  std::vector<Part> parts_;
  std::size_t recorded_ = 0;
  std::optional<GradStats> so_far_;
};

}  // namespace optstep
