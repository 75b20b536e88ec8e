// What the engine holds for one tensor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "rules/rule.hpp"
#include "simd/kernels.hpp"

namespace optstep {

// The part of a tensor's state that is not arrays. Counts are doubles, exact to 2^53, so that all
// of it reads and writes alike.
struct Progress {
  static constexpr std::uint64_t kAverageBit = 1U << kMaxSlots;
  static constexpr std::uint64_t kSlotBits = kAverageBit - 1;
  static constexpr std::uint64_t kMasterBit = 2 * kAverageBit;

  double step = 0;
  double average_count = 0;
  Memory memory{};
  std::uint64_t unfilled = 0;  // a bit for each copy of the weights that is yet to be taken

  [[nodiscard]] bool same_bits(const Progress &other) const {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): bits are what is asked
    return std::memcmp(this, &other, sizeof other) == 0;
  }
};

// Fixed at creation. What a step reads of every tensor comes first.
struct Tensor {
  std::size_t size;
  std::size_t first_chunk;  // its place among the partial sums
  std::uint32_t group;
  Format param_format;
  Format grad_format;
  Scope scope;  // its rule's, or less where the rank leaves nothing to sum
  // For the caller's gradient, and for one that the engine holds in the type of the arithmetic.
  RuleKernels kernels;
  RuleKernels own_gradient_kernels;
  Storage storage;
  Array accumulated;

  // Its elements as `rows` of grid.width. They stack matrices of grid.height rows.
  std::size_t rows;
  Grid grid;
  std::size_t outputs;  // its first dimension, as the caller counts them

  // Scratch of a factored tensor: a value for each row, and a row for each band of each matrix.
  std::size_t bands;
  Array row_scratch;
  Array column_scratch;

  [[nodiscard]] Format arithmetic() const { return arithmetic_of(param_format); }
  [[nodiscard]] std::size_t matrices() const { return grid.height == 0 ? 0 : rows / grid.height; }
};

// Calls function(float{}) or function(double{}).
template <class Function>
decltype(auto) in_arithmetic_of(Format format, const Function &function) {
  return format == Format::f64 ? function(double{}) : function(float{});
}

// A chunk of values in L1, with room for a last whole vector.
template <class T>
struct alignas(64) Tile {
  std::array<T, kChunk + kMaxLanes> values;

  T *data() { return values.data(); }
};

// Calls function(begin, count) on each chunk of [begin, end).
template <class Function>
void for_each_chunk(std::size_t begin, std::size_t end, const Function &function) {
  for (; begin < end; begin += kChunk) function(begin, end - begin < kChunk ? end - begin : kChunk);
}

}  // namespace optstep
