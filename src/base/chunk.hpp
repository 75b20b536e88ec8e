// Working through an array a chunk at a time, in float or in double.
#pragma once

#include <array>
#include <cstddef>
#include <numeric>

#include "base/format.hpp"

namespace optstep {

// Calls function(float{}) or function(double{}).
template <class Function>
decltype(auto) in_arithmetic_of(Format format, const Function &function) {
  return format == Format::f64 ? function(double{}) : function(float{});
}

// A chunk of values in L1, with room for a last whole vector.
template <class T>
struct alignas(64) ChunkBuffer {
  std::array<T, kChunk + kMaxLanes> values;

  T *data() { return values.data(); }
};

// Calls function(begin, count) on each chunk of [begin, end).
template <class Function>
void for_each_chunk(std::size_t begin, std::size_t end, const Function &function) {
  for (; begin < end; begin += kChunk) function(begin, end - begin < kChunk ? end - begin : kChunk);
}

// Adds up one sum for each chunk of so many elements. The fixed order gives the same bits anywhere.
inline double sum_of_chunks(const double *sums, std::size_t elements) {
  return std::accumulate(sums, sums + divide_up(elements, kChunk), 0.0);
}

template <class T>
T *values_of(const Array &array) {
  return static_cast<T *>(array.data);
}

}  // namespace optstep
