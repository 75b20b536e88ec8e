// The weighted mean of a batch's gradients so far. A running mean, unlike a sum, cannot overflow
// and does not drift when thousands of pieces are alike.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "step/context.hpp"
#include "step/job.hpp"

namespace optstep {

struct Accumulator {
  double weight = 0;          // of the pieces so far; 0 if there are none
  bool overflowed = false;    // under dynamic loss scaling: the batch's step will be skipped
  std::vector<bool> touched;  // whether each tensor's array holds a mean

  [[nodiscard]] bool is_pending() const { return weight != 0; }
  [[nodiscard]] bool has(std::size_t tensor) const { return touched[tensor]; }

  // The mean is of unscaled gradients.
  void add(const Context &context, const JobList &piece, double piece_weight,
           double unscale) noexcept;
  void clear() noexcept {
    if (!is_pending()) return;
    weight = 0;
    overflowed = false;
    std::fill(touched.begin(), touched.end(), false);
  }
};

}  // namespace optstep
