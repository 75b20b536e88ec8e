// Sums whose bits do not depend on the width of the vectors. Element i of a chunk goes to
// accumulator i mod 64, and the accumulators fold by halves.
#pragma once

#include <array>
#include <cstddef>

#include "simd/stream.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

inline constexpr std::size_t kAccumulators = 64;

// `add` takes a vector of values and an accumulator, and returns the accumulator. Zeros must leave
// it as it is.
template <class T, FormatSet Possible, class Add>
inline T sum_of(const Stream<T, Possible> &values, std::size_t begin, std::size_t end, Add add) {
  using V = Vec<T>;
  constexpr std::size_t kVectors = kAccumulators / V::size;
  std::array<V, kVectors> sums;
#pragma GCC unroll 16
  for (V &sum : sums) sum = V(0);

  std::size_t i = begin;
  for (; i + kAccumulators <= end; i += kAccumulators) {
#pragma GCC unroll 16
    for (std::size_t v = 0; v < kVectors; ++v) {
      sums[v] = add(values.load(i + v * V::size, Whole{}), sums[v]);
    }
  }
#pragma GCC unroll 16
  for (std::size_t v = 0; v < kVectors; ++v, i += V::size) {
    if (i < end) sums[v] = add(values.load(i, Part{end - i}), sums[v]);
  }

#pragma GCC unroll 4
  for (std::size_t half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (std::size_t v = 0; v < half; ++v) sums[v] = sums[v] + sums[v + half];
  }
  return fold_sum((sums[0].low + sums[0].high).data);
}

template <class T, FormatSet Possible>
[[gnu::noinline, gnu::flatten]] double rescaled_squares(const Array &array, std::size_t begin,
                                                        std::size_t end, T scale) {
  const Vec<T> factor(scale);
  const T sum = sum_of(Stream<T, Possible>(array), begin, end,
                       [&](Vec<T> x, Vec<T> s) { return fma(x * factor, x * factor, s); });
  return sum / (static_cast<double>(scale) * scale);
}

template <class T, FormatSet Possible>
inline double squares_of(const Array &array, std::size_t begin, std::size_t end) {
  Vec<T> any(0);
  const T sum = sum_of(Stream<T, Possible>(array), begin, end, [&](Vec<T> x, Vec<T> s) {
    any = any | x;
    return fma(x, x, s);
  });
  // Squares that left float's range are summed again under an exact scale that brings them back.
  if constexpr (sizeof(T) == 4) {
    if (sum > 0x1p126F) return rescaled_squares<T, Possible>(array, begin, end, 0x1p-72F);
    if (sum < 0x1p-80F && fold_sum(abs(any).low.data) + fold_sum(abs(any).high.data) != 0) {
      return rescaled_squares<T, Possible>(array, begin, end, 0x1p90F);
    }
  }
  return sum;
}

template <class Sum>
inline void sum_chunks(std::size_t count, double *sums, Sum sum) {
  for (std::size_t begin = 0; begin < count; begin += kChunk) {
    *sums++ = sum(begin, count - begin < kChunk ? count : begin + kChunk);
  }
}

template <class T, FormatSet Possible>
inline void sum_squares_in(const Array &array, std::size_t count, double *sums) {
  sum_chunks(count, sums, [&](std::size_t begin, std::size_t end) {
    return squares_of<T, Possible>(array, begin, end);
  });
}

template <class T>
[[gnu::flatten]] void sum_squares(const void *values, Format format, std::size_t count,
                                  double *sums) {
  const Array array = view_of(values, format);
  if constexpr (sizeof(T) == 4) {
    if (format == Format::bf16) return sum_squares_in<T, set_of(Format::bf16)>(array, count, sums);
    if (format == Format::f16) return sum_squares_in<T, set_of(Format::f16)>(array, count, sums);
  }
  sum_squares_in<T, set_of(kFormatOf<T>)>(array, count, sums);
}

template <class T>
using PlainStream = Stream<T, set_of(kFormatOf<T>)>;

template <class T>
[[gnu::flatten]] void sum(const void *values, Format format, std::size_t count, double *sums) {
  sum_chunks(count, sums, [&](std::size_t begin, std::size_t end) {
    return sum_of(PlainStream<T>(view_of(values, format)), begin, end,
                  [](Vec<T> x, Vec<T> s) { return s + x; });
  });
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
