// Hashing, writing and reading the elements of arrays, whole or in slices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/io.hpp"
#include "checkpoint/manifest.hpp"
#include "platform/team.hpp"
#include "simd/kernels.hpp"

namespace optstep::checkpoint {

// Elements [begin, begin + count) of one of a manifest's arrays. Both ends are at a multiple of
// kChunk, or at the array's end.
struct ArraySlice {
  std::size_t array;
  Array memory;  // its element 0 is the array's element `begin`
  std::size_t begin;
  std::size_t count;
};

// One for each of the manifest's arrays. Those of an array's slices add up to its checksum.
using Checksums = std::vector<std::uint64_t>;

// For these two, the memory has the format of the record.
Checksums hash_slices(const Manifest &manifest, std::span<const ArraySlice> slices,
                      const Team &team);
void write_slices(const Manifest &manifest, std::span<const ArraySlice> slices, const Sink &sink,
                  std::uint64_t header_bytes);

// Converts to the format of the memory. A slice without memory is only hashed.
Checksums read_slices(const Manifest &manifest, std::span<const ArraySlice> slices,
                      const Source &source, std::uint64_t header_bytes, const Kernels &kernels,
                      const Team &team);

// Fails, naming the array, unless these are the manifest's.
void verify(const Manifest &manifest, const Checksums &checksums);

}  // namespace optstep::checkpoint
