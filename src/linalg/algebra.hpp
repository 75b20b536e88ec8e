// Matrix products on a team of threads. Threads divide the result, never a sum, so their number
// does not change it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "linalg/kernels.hpp"
#include "linalg/matrix.hpp"
#include "platform/team.hpp"

namespace optstep::linalg {

template <class T>
Factor<T> rows_of(const Matrix<T> &m) {
  return {m.data, m.rows, m.columns, m.stride, Layout::rows};
}

template <class T>
Factor<T> columns_of(const Matrix<T> &m) {
  return {m.data, m.columns, m.rows, m.stride, Layout::columns};
}

template <class T>
Factor<T> symmetric(const Matrix<T> &lower_triangle) {
  const Matrix<T> &m = lower_triangle;
  return {m.data, m.rows, m.rows, m.stride, Layout::lower};
}

// Room to pack the rows or the columns of a matrix of this shape, or of a smaller one.
template <class T>
T *take_packed(Scratch &scratch, std::size_t rows, std::size_t columns) {
  return scratch.take<T>(size_product(round_up(rows, kPanel<T>), round_up(columns, kPanel<T>)));
}

// The power of two that takes `magnitude` into [1, 2), or as near as a normal number can.
template <class T>
T normalizer(T magnitude) {
  constexpr int kLimit = std::numeric_limits<T>::max_exponent - 2;
  return magnitude > 0 ? std::ldexp(T{1}, -std::clamp(std::ilogb(magnitude), -kLimit, kLimit)) : 1;
}

// The routines of one ISA, and the threads to run them on.
template <class T>
struct Algebra {
  // A product does about this many multiply-adds in the time of one element of a step.
  static constexpr std::size_t kProductsPerElement = 64;

  const Routines<T> &routines;
  const Team &team;

  // `room` is from take_packed.
  Factor<T> pack(const Factor<T> &factor, T *room, const Packing<T> &packing = {}) const {
    team.share(panels(factor.count), factor.count * factor.depth / 2,
               [&](std::size_t begin, std::size_t end) {
                 routines.pack(factor, packing, vectors(begin, end, factor.count), room);
               });
    return {room, factor.count, factor.depth, 0,
            packing.to_bf16 ? Layout::packed_bf16 : Layout::packed};
  }

  // The depth must not be 0.
  void multiply(const Product<T> &product) const {
    const std::size_t rows = product.left.count;
    const std::size_t columns = product.right.count;
    if (rows == 0 || columns == 0) return;
    const double multiply_adds = static_cast<double>(rows * columns) * product.left.depth;
    const auto work = static_cast<std::size_t>(std::min(multiply_adds / kProductsPerElement, 1e9));
    if (product.is_symmetric) {
      // The first part x of the rows holds x^2 of the triangle.
      const std::size_t count = panels(rows);
      const auto cut = [&](std::size_t i) { return std::lround(std::sqrt(1.0 * i * count)); };
      team.share(count, work / 2, [&](std::size_t begin, std::size_t end) {
        const Span band = vectors(cut(begin), cut(end), rows);
        if (band.begin < band.end) routines.multiply(product, band, {0, band.end});
      });
    } else if (rows >= columns) {
      team.share(panels(rows), work, [&](std::size_t begin, std::size_t end) {
        routines.multiply(product, vectors(begin, end, rows), {0, columns});
      });
    } else {
      team.share(panels(columns), work, [&](std::size_t begin, std::size_t end) {
        routines.multiply(product, {0, rows}, vectors(begin, end, columns));
      });
    }
  }

  // Calls work(i) for each row i of a matrix.
  template <class Work>
  void for_each_row(const Matrix<T> &matrix, const Work &work) const {
    team.share(matrix.rows, matrix.rows * matrix.columns / 2,
               [&](std::size_t begin, std::size_t end) {
                 for (std::size_t i = begin; i < end; ++i) work(i);
               });
  }

 private:
  static std::size_t panels(std::size_t count) { return divide_up(count, kPanel<T>); }
  static Span vectors(std::size_t first_panel, std::size_t end_panel, std::size_t count) {
    return {first_panel * kPanel<T>, std::min(end_panel * kPanel<T>, count)};
  }
};

}  // namespace optstep::linalg
