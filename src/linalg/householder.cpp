#include "linalg/householder.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace optstep::linalg {

template <class T>
Householder<T>::Householder(std::size_t n, Scratch &scratch)
    : taus_(scratch.take<T>(n)),
      packed_(take_packed<T>(scratch, kGroup, n)),
      overlaps_(scratch.take_matrix<T>(kGroup, kGroup)),
      triangle_(scratch.take_matrix<T>(kGroup, kGroup)),
      combined_(scratch.take_matrix<T>(kGroup, n)),
      projections_(scratch.take_matrix<T>(n, kGroup)) {}

template <class T>
T Householder<T>::make_reflection(const Algebra<T> &algebra, const Matrix<T> &a, std::size_t j,
                                  std::size_t pivot) const {
  // Below this, squares that were flushed to 0 would spoil the norm. So little can be dropped.
  constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  constexpr T kNegligible = std::numeric_limits<T>::min() / (kEpsilon * kEpsilon);
  T *const v = a.row(j);
  taus_[j] = 0;
  const T head = pivot < a.columns ? v[pivot] : 0;
  std::fill_n(v, std::min(pivot + 1, a.columns), T{0});
  const std::size_t start = j / kGroup * kGroup;
  const T tail_squares = algebra.routines.dot(v + start, v + start, a.columns - start);
  if (tail_squares < kNegligible) return head;
  const T result = -std::copysign(std::sqrt(head * head + tail_squares), head);
  algebra.routines.copy_scaled(1 / (head - result), v + start, v + start, a.columns - start);
  v[pivot] = 1;
  taus_[j] = (result - head) / result;
  return result;
}

// Multiplies `rows`, which lack the columns before `first`, by the group of reflections that begins
// there. Their product is I - V^T U V for a triangular U, transposed if the order is reversed
// (Schreiber and Van Loan's compact WY form).
template <class T>
void Householder<T>::reflect(const Algebra<T> &algebra, const Matrix<T> &a, std::size_t first,
                             Order order, const Matrix<T> &rows) const {
  if (rows.rows == 0) return;
  const std::size_t count = std::min(kGroup, a.rows - first);
  const Matrix<T> v = a.from(first, first).top_left(count, rows.columns);
  const Matrix<T> projections = projections_.top_left(rows.rows, count);
  const Factor<T> packed_v = algebra.pack(rows_of(v), packed_);
  algebra.multiply({.left = rows_of(rows), .right = packed_v, .out = projections});
  algebra.multiply({.left = packed_v, .right = packed_v, .out = overlaps_, .is_symmetric = true});

  const Matrix<T> u_transposed = triangle_.top_left(count, count);
  for (std::size_t j = 0; j < count; ++j) {
    const T tau = taus_[first + j];
    T *const row = u_transposed.row(j);
    std::fill_n(row, kGroup, T{0});
    for (std::size_t i = 0; i < j; ++i) {
      algebra.routines.add_scaled(-tau * overlaps_(j, i), u_transposed.row(i), row, kGroup);
    }
    row[j] = tau;
  }

  const Matrix<T> uv = combined_.top_left(count, rows.columns);
  algebra.multiply(
      {.left = order == Order::first_to_last ? columns_of(u_transposed) : rows_of(u_transposed),
       .right = algebra.pack(columns_of(v), packed_),
       .out = uv});
  algebra.multiply({.left = rows_of(projections),
                    .right = algebra.pack(columns_of(uv), packed_),
                    .out = rows,
                    .alpha = -1,
                    .beta = 1,
                    .addend = rows.data});
}

template <class T>
void Householder<T>::multiply_out(const Algebra<T> &algebra, const Matrix<T> &a,
                                  const Matrix<T> &q) const {
  algebra.for_each_row(q, [&](std::size_t i) {
    std::fill_n(q.row(i), q.columns, T{0});
    q(i, i) = 1;
  });
  // From the last group back, each one meets only the corner that later ones have filled.
  for (std::size_t end = round_up(a.rows, kGroup); end > 0; end -= kGroup) {
    const std::size_t first = end - kGroup;
    reflect(algebra, a, first, Order::last_to_first, q.from(first, first));
  }
}

template <class T>
void Householder<T>::orthonormalize(const Algebra<T> &algebra, const Matrix<T> &a,
                                    const Matrix<T> &q) const {
  const Routines<T> &routines = algebra.routines;
  const std::size_t n = a.rows;
  // The length of a row does not matter to Q, and its square could overflow or vanish.
  algebra.for_each_row(a, [&](std::size_t i) {
    routines.copy_scaled(normalizer(routines.largest_magnitude(a.row(i), n)), a.row(i), a.row(i),
                         n);
  });
  for (std::size_t first = 0; first < n; first += kGroup) {
    const std::size_t end = std::min(first + kGroup, n);
    for (std::size_t j = first; j < end; ++j) {
      make_reflection(algebra, a, j, j);
      const T *const v = &a(j, first);
      for (std::size_t i = j + 1; i < end; ++i) {
        T *const row = &a(i, first);
        routines.add_scaled(-taus_[j] * routines.dot(row, v, n - first), v, row, n - first);
      }
    }
    if (end < n) reflect(algebra, a, first, Order::first_to_last, a.from(end, first));
  }
  multiply_out(algebra, a, q);
}

template class Householder<float>;
template class Householder<double>;

}  // namespace optstep::linalg
