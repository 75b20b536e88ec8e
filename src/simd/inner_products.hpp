// Inner products whose bits do not depend on the width of the vectors.
#pragma once

#include <array>
#include <cstddef>

#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// The product of each of `a` with each of `b`. Every ISA spreads a product over the same
// accumulators, `Bytes` of them, and folds those by halves.
template <std::size_t Bytes, class T, std::size_t N>
inline void products_of(std::array<const T *, N> a, std::array<const T *, N> b, std::size_t count,
                        double *products) {
  using R = Register<T>;
  constexpr std::size_t kRegisters = Bytes / kRegisterBytes;
  constexpr std::size_t kLanes = Bytes / sizeof(T);
  std::array<R, N * N * kRegisters> sums;
#pragma GCC unroll 16
  for (R &sum : sums) sum = R(T(0));

  const auto add = [&](std::size_t i, auto extent) {
    const auto load = [&](const T *values, std::size_t r) {
      return load_lanes<T>(reinterpret_cast<const std::byte *>(values + i), extent, r * R::size);
    };
#pragma GCC unroll 16
    for (std::size_t k = 0; k < sums.size(); ++k) {
      const std::size_t r = k / (N * N);
      sums[k] = fused(load(a[k / N % N], r), load(b[k % N], r), sums[k]);
    }
  };
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) add(i, Whole{});
  if (i < count) add(i, Part{count - i});

#pragma GCC unroll 4
  for (std::size_t half = sums.size() / 2; half >= N * N; half /= 2) {
#pragma GCC unroll 8
    for (std::size_t k = 0; k < half; ++k) sums[k] = sums[k] + sums[k + half];
  }
#pragma GCC unroll 4
  for (std::size_t k = 0; k < N * N; ++k) products[k] = fold_sum(sums[k].data);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
