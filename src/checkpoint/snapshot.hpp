// The arrays that a save writes: where each is in memory, and where it goes in the file.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/transfer.hpp"
#include "optimizer.hpp"

namespace optstep::checkpoint {

// It points into the handle, and copies no elements.
struct Snapshot {
  bool has_state = true;            // otherwise it is of the handle alone
  std::vector<ArrayRecord> arrays;  // those of each group, and then those of each tensor
  std::vector<ArraySlice> slices;   // one for each array
  std::vector<const Slot *> slots;  // one for each array; null for parameters
  std::uint64_t data_bytes = 0;

  void set_checksums(const Checksums &checksums) {
    for (std::size_t i = 0; i < checksums.size(); ++i) arrays[i].checksum = checksums[i];
  }
};

// `params` has a pointer for each tensor, or is empty.
Snapshot take_snapshot(const Optimizer &optimizer, std::span<void *const> params, bool has_state);

}  // namespace optstep::checkpoint
