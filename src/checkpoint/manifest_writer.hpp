// A checkpoint's header, written straight from the handle. docs/checkpoints.md specifies it.
#pragma once

#include <cstdint>

#include "base/io.hpp"
#include "checkpoint/snapshot.hpp"

namespace optstep::checkpoint {

// Returns where the data begins.
std::uint64_t write_manifest(const Optimizer &optimizer, const Snapshot &snapshot,
                             const Sink &sink);

// The same number, for a snapshot that need not have its checksums yet.
inline std::uint64_t measure_manifest(const Optimizer &optimizer, const Snapshot &snapshot) {
  return write_manifest(optimizer, snapshot, [](std::uint64_t, std::span<const std::byte>) {});
}

}  // namespace optstep::checkpoint
