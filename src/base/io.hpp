// Where a checkpoint's bytes come from and go to: a file, or the caller's memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace optstep {

struct Source {
  std::uint64_t size;
  // Fills all of `out`, which lies within `size`, or fails. Threads may call it at once.
  std::function<void(std::uint64_t offset, std::span<std::byte> out)> read;
};

// Valid while the bytes are.
inline Source source_of(std::span<const std::byte> data) {
  return {data.size(), [data](std::uint64_t offset, std::span<std::byte> out) {
            std::ranges::copy(data.subspan(offset, out.size()), out.begin());
          }};
}

// Writes all of the bytes, or fails.
using Sink = std::function<void(std::uint64_t offset, std::span<const std::byte> bytes)>;

}  // namespace optstep
