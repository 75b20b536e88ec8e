// Loops along rows, for the parts of a decomposition that are not products. Compiled once for each
// ISA.
#pragma once

#include <cstddef>

#include "linalg/panels.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// Element i is added to lane i of two cache lines of sums, which then fold by halves. So the order
// does not depend on the size of a register.
template <class T>
T dot(const T *x, const T *y, std::size_t count) {
  constexpr std::size_t kLanes = Register<T>::size;
  constexpr std::size_t kRegisters = 2 * kPanel<T> / kLanes;
  Register<T> sums[kRegisters];
#pragma GCC unroll 8
  for (Register<T> &sum : sums) sum = Register<T>(T(0));
  for (; count >= 2 * kPanel<T>; count -= 2 * kPanel<T>) {
#pragma GCC unroll 8
    for (std::size_t j = 0; j < kRegisters; ++j, x += kLanes, y += kLanes) {
      sums[j] = fused(load_register<T>(x), load_register<T>(y), sums[j]);
    }
  }
#pragma GCC unroll 8
  for (std::size_t j = 0; j < kRegisters; ++j) {
    const std::size_t at = at_most(j * kLanes, count);
    sums[j] = fused(load_up_to(x + at, count - at), load_up_to(y + at, count - at), sums[j]);
  }
#pragma GCC unroll 4
  for (std::size_t half = kRegisters / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
    for (std::size_t j = 0; j < half; ++j) sums[j] = sums[j] + sums[j + half];
  }
  return fold_sum(sums[0]);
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
