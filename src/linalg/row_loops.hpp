// Loops along rows, for the parts of a decomposition that are not products. Compiled once for each
// ISA.
#pragma once

#include <cstddef>

#include "linalg/panels.hpp"
#include "simd/inner_products.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

template <class T>
[[gnu::flatten]] T dot(const T *x, const T *y, std::size_t count) {
  double product = 0;
  products_of<2 * kCacheLine, T, 1>({x}, {y}, count, &product);
  return static_cast<T>(product);
}

template <class T>
void add_scaled(T scale, const T *x, T *y, std::size_t count) {
  for_each_vector<T>(0, count, [&](std::size_t i, auto extent) {
    using V = Vec<T>;
    fma(V(scale), V::load(x + i, extent), V::load(y + i, extent)).store(y + i, extent);
  });
}

template <class T>
void copy_scaled(T scale, const T *x, T *y, std::size_t count) {
  for_each_vector<T>(0, count, [&](std::size_t i, auto extent) {
    (Vec<T>(scale) * Vec<T>::load(x + i, extent)).store(y + i, extent);
  });
}

// NaN is passed over.
template <class T>
T largest_magnitude(const T *x, std::size_t count) {
  Vec<T> largest(0);
  for_each_vector<T>(0, count, [&](std::size_t i, auto extent) {
    largest = max(abs(Vec<T>::load(x + i, extent)), largest);
  });
  T lanes[Vec<T>::size];
  largest.store(lanes);
  T result = 0;
  for (const T lane : lanes) result = lane > result ? lane : result;
  return result;
}

template <class T>
void rotate(const linalg::Rotation<T> *rotations, std::size_t count,
            const linalg::Matrix<T> &matrix) {
  using V = Vec<T>;
  const std::size_t columns = matrix.columns;
  for (const auto *rotation = rotations; rotation != rotations + count; ++rotation) {
    T *const upper = matrix.data + rotation->row * matrix.stride;
    T *const lower = upper + matrix.stride;
    const V cosine(rotation->cosine);
    const V sine(rotation->sine);
    for_each_vector<T>(0, columns, [&](std::size_t i, auto extent) {
      const V x = V::load(upper + i, extent);
      const V y = V::load(lower + i, extent);
      fnma(sine, y, cosine * x).store(upper + i, extent);
      fma(sine, x, cosine * y).store(lower + i, extent);
    });
  }
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
