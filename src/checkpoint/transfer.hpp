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

using ArrayRecords = std::span<const ArrayRecord>;

// Elements [begin, begin + count) of one of a checkpoint's arrays. Both ends are at a multiple of
// kChunk, or at the array's end.
struct ArraySlice {
  std::size_t array;
  Array memory;  // its element 0 is the array's element `begin`
  std::size_t begin;
  std::size_t count;
};

// One for each array. Those of an array's slices add up to its checksum.
using Checksums = std::vector<std::uint64_t>;

// For these two, the memory has the format of the record.
Checksums hash_slices(ArrayRecords arrays, std::span<const ArraySlice> slices, const Team &team);
void write_slices(ArrayRecords arrays, std::span<const ArraySlice> slices, const Sink &sink,
                  std::uint64_t header_bytes);

// Converts to the format of the memory. A slice without memory is only hashed.
Checksums read_slices(ArrayRecords arrays, std::span<const ArraySlice> slices, const Source &source,
                      std::uint64_t header_bytes, const Kernels &kernels, const Team &team);

// Fails, naming the array, unless these are the records' own.
void verify(ArrayRecords arrays, const Checksums &checksums);

}  // namespace optstep::checkpoint
