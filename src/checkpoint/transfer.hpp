// Hashing, writing and reading the elements of arrays, whole or in shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/io.hpp"
#include "checkpoint/manifest.hpp"

namespace optstep::checkpoint {

// Elements [begin, begin + count) of one of a manifest's arrays. Both ends are at a multiple of
// kChunk, or at the array's end.
struct Share {
  std::size_t array;
  Array memory;  // its element 0 is the array's element `begin`
  std::size_t begin;
  std::size_t count;
};

// One for each of the manifest's arrays. Those of an array's shares add up to its checksum.
using Checksums = std::vector<std::uint64_t>;

// For these two, the memory has the format of the record.
Checksums hash_shares(const Manifest &manifest, std::span<const Share> shares, const Team &team);
void write_shares(const Manifest &manifest, std::span<const Share> shares, const Sink &sink,
                  std::uint64_t header_bytes);

// Converts to the format of the memory. A share without memory is only hashed.
Checksums read_shares(const Manifest &manifest, std::span<const Share> shares, const Source &source,
                      std::uint64_t header_bytes, const Kernels &kernels, const Team &team);

// Fails, naming the array, unless these are the manifest's.
void verify(const Manifest &manifest, const Checksums &checksums);

}  // namespace optstep::checkpoint
