// The entries of Loops other than whole-chunk sums; simd/kernels.hpp says what each does.
#pragma once

#include <cstddef>

#include "simd/kernels.hpp"
#include "simd/products.hpp"
#include "simd/stream.hpp"
#include "simd/sums.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// Rows narrower than this, such as a convolution's, go faster without vectors.
inline constexpr std::size_t kNarrowRow = 8;

template <class T>
[[gnu::flatten]] void decode(const Array &array, std::size_t begin, std::size_t count, T *values) {
  Stream<T, kAllFormats<T>> stream(array);
  for_each_block(begin, begin + count, [&](std::size_t block, std::size_t from, std::size_t to) {
    stream.open(block);
    for_each_vector<T>(from, to, [&](std::size_t i, auto extent) {
      stream.load(i, extent).store(values + (i - begin), extent);
    });
  });
}

template <class T>
[[gnu::flatten]] void encode(const Array &array, std::size_t begin, std::size_t count,
                             const T *values) {
  PendingBlock pending;
  Stream<T, kAllFormats<T>> stream(array, &pending);
  for_each_block(begin, begin + count, [&](std::size_t block, std::size_t from, std::size_t to) {
    for_each_vector<T>(from, to, [&](std::size_t i, auto extent) {
      Vec<T> x = Vec<T>::load(values + (i - begin), extent);
      if constexpr (sizeof(T) == 4) {
        if (!stream.is(Format::f32)) x = without_payload(x);
      }
      stream.store(i, x, extent, Nearest{});
    });
    stream.close(block, to - from);
  });
}

template <class T>
[[gnu::flatten]] void move_mean(T *mean, const void *values, Format format, std::size_t count,
                                T scale, T rate, bool restart) {
  using V = Vec<T>;
  const Stream<T, kCallerFormats<T>> stream(view_of(values, format));
  for_each_vector<T>(0, count, [&](std::size_t i, auto extent) {
    const V x = values == nullptr ? V(0) : stream.load(i, extent) * V(scale);
    if (restart) return (x * V(rate)).store(mean + i, extent);
    // Halving first keeps the difference of two finite values finite.
    const V half = V(0.5) * V::load(mean + i, extent);
    const V moved = fma(V(rate), fma(V(0.5), x, -half), half);
    (moved + moved).store(mean + i, extent);
  });
}

template <class T>
[[gnu::flatten]] void add_row_squares(const T *values, std::size_t rows, std::size_t width,
                                      T weight, Dither<T> dither, T *row_sums) {
  const PlainStream<T> stream(view_of(values, kFormatOf<T>));
  for (std::size_t row = 0, i = 0; row < rows; ++row, i += width) {
    T sum = 0;
    if (width < kNarrowRow) {
      for (std::size_t j = i; j < i + width; ++j) sum += weight * values[j] * values[j];
    } else {
      sum = sum_of(stream, i, i + width,
                   [&](Vec<T> x, Vec<T> s) { return fma(Vec<T>(weight) * x, x, s); });
    }
    if (dither.units != 0) sum += dither.offset(row_sums[row]);
    row_sums[row] = saturated(row_sums[row] + sum);
  }
}

template <class T>
[[gnu::flatten]] void add_column_squares(const T *values, std::size_t rows, Matrices matrices,
                                         T weight, T *column_sums, std::size_t stride) {
  using V = Vec<T>;
  for (const T *end = values + rows * matrices.columns; values < end; column_sums += stride) {
    const std::size_t rest = end - values;
    const std::size_t size = rest < matrices.size_of_one() ? rest : matrices.size_of_one();
    if (matrices.columns < kNarrowRow) {
      for (std::size_t j = 0; j < matrices.columns; ++j) {
        T sum = column_sums[j];
        for (std::size_t i = j; i < size; i += matrices.columns)
          sum += weight * values[i] * values[i];
        column_sums[j] = sum;
      }
    } else {
      for_each_vector<T>(0, matrices.columns, [&](std::size_t j, auto extent) {
        V sum = V::load(column_sums + j, extent);
        for (std::size_t i = j; i < size; i += matrices.columns) {
          const V x = V::load(values + i, extent);
          sum = fma(V(weight) * x, x, sum);
        }
        sum.store(column_sums + j, extent);
      });
    }
    values += size;
  }
}

template <class T>
[[gnu::flatten]] void outer_product(const T *rows, const T *columns, Matrices matrices,
                                    std::size_t begin, std::size_t count, T *out) {
  const std::size_t row = begin / matrices.columns;
  std::size_t column = begin % matrices.columns;
  std::size_t matrix_start = row / matrices.rows * matrices.columns;
  std::size_t left = matrices.rows - row % matrices.rows;
  const std::size_t all_columns = matrices.count * matrices.columns;
  rows += row;
  for (const T *end = out + count; out < end; ++rows, column = 0) {
    const std::size_t rest = end - out;
    const std::size_t length = rest < matrices.columns - column ? rest : matrices.columns - column;
    // Each row overwrites what the one before it wrote past its end.
    const Register<T> factor(*rows);
    if (columns == nullptr) {
      for (std::size_t j = 0; j < length; j += Register<T>::size) store_register(out + j, factor);
    } else {
      // The columns may be a caller's array, which has no padding.
      const T *from = columns + matrix_start + column;
      const std::size_t readable = all_columns - matrix_start - column;
      const std::size_t whole = readable - readable % Register<T>::size;
      for (std::size_t j = 0; j < (length < whole ? length : whole); j += Register<T>::size)
        store_register(out + j, factor * load_register<T>(from + j));
      if (whole < length)
        store_register(out + whole,
                       factor * load_short<T>(from + whole, (length - whole) * sizeof(T)));
    }
    out += length;
    if (--left == 0) {
      left = matrices.rows;
      matrix_start += matrices.columns;
    }
  }
}

template <class T>
inline constexpr Loops<T> kLoops{
    decode<T>,    encode<T>,          sum_squares<T>,        sum<T>,
    move_mean<T>, add_row_squares<T>, add_column_squares<T>, outer_product<T>,
    dot<T>,       cross_products<T>,  add_multiples<T>};

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
