// A handle as a checkpoint describes it.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/manifest.hpp"
#include "checkpoint/transfer.hpp"
#include "optimizer.hpp"

namespace optstep::checkpoint {

// The arrays are not copied, and have neither offsets nor checksums yet.
struct Snapshot {
  Manifest manifest;
  std::vector<ArraySlice> slices;  // one for each array, in order
};

// `params` has a pointer for each tensor, or is empty. Without `has_state` it is of the handle
// alone.
Snapshot take_snapshot(const Optimizer &optimizer, std::span<void *const> params,
                       bool has_state = true);

}  // namespace optstep::checkpoint
