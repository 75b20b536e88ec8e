// The entries of Loops for inner products and linear combinations.
#pragma once

#include <array>
#include <cstddef>

#include "simd/inner_products.hpp"
#include "simd/kernels.hpp"
#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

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
