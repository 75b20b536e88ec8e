// What is known so far of a step that is taken in parts.
#pragma once

#include <algorithm>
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

  // Empty if the caller left measuring out. Tensors are added in their own order, as a whole step
  // adds them, whatever the order in which they were measured.
  [[nodiscard]] std::optional<GradStats> total() const {
    if (!has_measured_) return std::nullopt;
    GradStats total;
    for (const Part &part : parts_) {
      if (part.stats) total.add(*part.stats);
    }
    return total;
  }

  // `stats` is empty for a tensor that stands still.
  void record(std::size_t tensor, const std::optional<GradStats> &stats) {
    parts_[tensor].stats = stats;
    phase_ = Phase::measuring;
    has_measured_ = true;
  }
  void decide(bool is_taken) { phase_ = is_taken ? Phase::updating : Phase::skipping; }
  void mark_updated(std::size_t tensor) { parts_[tensor].is_updated = true; }

  void close() noexcept {
    if (phase_ != Phase::closed) std::ranges::fill(parts_, Part{});
    phase_ = Phase::closed;
    has_measured_ = false;
  }

 private:
  struct Part {
    std::optional<GradStats> stats;
    bool is_updated = false;
  };

  Phase phase_ = Phase::closed;
  bool has_measured_ = false;
  std::vector<Part> parts_;
};

}  // namespace optstep
