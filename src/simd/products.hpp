// The entries of Loops for inner products and linear combinations.
#pragma once

#include <array>
#include <cstddef>

#include "simd/kernels.hpp"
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

template <class T>
[[gnu::flatten]] double dot(const T *a, const T *b, std::size_t count) {
  double product = 0;
  products_of<256, T, 1>({a}, {b}, count, &product);
  return product;
}

template <class T>
[[gnu::flatten]] void cross_products(std::array<const T *, 2> a, std::array<const T *, 2> b,
                                     std::size_t count, double *products) {
  products_of<64, T, 2>(a, b, count, products);
}

template <class T, std::size_t N = 1>
[[gnu::flatten]] void add_multiples(T *out, const Multiple<T> *terms, std::size_t term_count,
                                    std::size_t count) {
  using V = Vec<T>;
  if constexpr (N < kMaxMultiples) {
    if (term_count > N) return add_multiples<T, N + 1>(out, terms, term_count, count);
  }
  // Copied, since a store could alias the originals.
  std::array<Multiple<T>, N> own;
#pragma GCC unroll 8
  for (std::size_t k = 0; k < N; ++k) own[k] = terms[k];
  for_each_vector<T>(0, count, [&](std::size_t i, auto extent) {
    V sum = V(own[0].weight) * V::load(own[0].values + i, extent);
#pragma GCC unroll 8
    for (std::size_t k = 1; k < N; ++k)
      sum = fma(V(own[k].weight), V::load(own[k].values + i, extent), sum);
    sum.store(out + i, extent);
  });
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
