#pragma once

#include <cstdint>

#include "step/accumulator.hpp"
#include "step/loss_scale.hpp"

namespace optstep {

// What steps change in a handle as a whole.
struct Progress {
  std::uint64_t step = 0;
  double grad_norm = 0;
  bool skipped = false;
  LossScale loss_scale;
  Accumulator accumulator;
  // The last that the caller set, and whether a step has yet to use it. No checkpoint holds these.
  double loss = 0;
  bool has_loss = false;
};

}  // namespace optstep
