#include "linalg/eigenvectors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace optstep::linalg {

void sort_descending(const double *values, std::span<std::size_t> order) {
  const auto key = [&](std::size_t i) {
    return std::pair(std::isnan(values[i]) ? HUGE_VAL : -values[i], i);
  };
  std::iota(order.begin(), order.end(), 0UZ);
  std::sort(order.begin(), order.end(),
            [&](std::size_t i, std::size_t j) { return key(i) < key(j); });
}

template <class T>
Eigenvectors<T>::Eigenvectors(std::size_t n, Scratch &scratch)
    : n_(n),
      householder_(n, scratch),
      reduced_(scratch.take_matrix<T>(n, n)),
      vectors_(scratch.take_matrix<T>(n, n)),
      image_(scratch.take<T>(n)),
      diagonal_(scratch.take<double>(n)),
      beside_(scratch.take<double>(n)),
      rotations_(scratch.take<Rotation<T>>(kSweepsAtOnce * n)),
      order_(scratch.take<std::size_t>(n)) {}

template <class T>
void Eigenvectors<T>::compute(const Algebra<T> &algebra, const Matrix<T> &matrix,
                              const Matrix<T> &out) const {
  copy_normalized(algebra, matrix);
  tridiagonalize(algebra);
  householder_.multiply_out(algebra, reduced_, vectors_);
  diagonalize(algebra);
  sort_descending(diagonal_, {order_, n_});
  algebra.for_each_row(
      out, [&](std::size_t i) { std::copy_n(vectors_.row(order_[i]), n_, out.row(i)); });
}

// Both triangles, scaled so that the largest element is about 1.
template <class T>
void Eigenvectors<T>::copy_normalized(const Algebra<T> &algebra, const Matrix<T> &matrix) const {
  T largest = 0;
  for (std::size_t i = 0; i < n_; ++i) {
    largest = std::max(largest, algebra.routines.largest_magnitude(matrix.row(i), i + 1));
  }
  const T scale = normalizer(largest);
  for (std::size_t i = 0; i < n_; ++i) {
    for (std::size_t j = 0; j <= i; ++j) reduced_(i, j) = reduced_(j, i) = scale * matrix(i, j);
  }
}

// Reflecting both sides of A subtracts v^T w + w^T v, where w is tau v A less a multiple of v.
template <class T>
void Eigenvectors<T>::tridiagonalize(const Algebra<T> &algebra) const {
  const Routines<T> &routines = algebra.routines;
  for (std::size_t j = 0; j < n_; ++j) {
    diagonal_[j] = reduced_(j, j);
    beside_[j] = householder_.make_reflection(algebra, reduced_, j, j + 1);
    const T tau = householder_.tau(j);
    if (tau == 0) continue;
    // v and w are 0 up to element j, so rows can start at the cache line before.
    const std::size_t start = (j + 1) / kPanel<T> * kPanel<T>;
    const std::size_t skipped = j + 1 - start;
    const Matrix<T> rest = reduced_.from(j + 1, start);
    const T *const v = &reduced_(j, start);
    T *const w = image_;
    std::fill_n(w, skipped, T{0});
    for (std::size_t i = 0; i < rest.rows; ++i) {
      w[skipped + i] = tau * routines.dot(rest.row(i), v, rest.columns);
    }
    routines.add_scaled(-tau / 2 * routines.dot(w, v, rest.columns), v, w, rest.columns);
    for (std::size_t i = 0; i < rest.rows; ++i) {
      routines.add_scaled(-v[skipped + i], w, rest.row(i), rest.columns);
      routines.add_scaled(-w[skipped + i], v, rest.row(i), rest.columns);
    }
  }
}

template <class T>
void Eigenvectors<T>::diagonalize(const Algebra<T> &algebra) const {
  // An eigenvalue takes two or three sweeps. The limit is for input that is not finite.
  constexpr int kMaxSweeps = 50;
  // The reduction's own errors are this large, since the largest element was about 1.
  constexpr double kNegligible = std::numeric_limits<T>::epsilon() / 2;
  std::size_t pending = 0;
  for (std::size_t top = 0; top < n_; ++top) {
    for (int sweeps = 0; sweeps < kMaxSweeps; ++sweeps) {
      std::size_t bottom = top;
      while (bottom + 1 < n_ && std::abs(beside_[bottom]) > kNegligible) ++bottom;
      if (bottom == top) break;
      if (pending + n_ > kSweepsAtOnce * n_) rotate(algebra, std::exchange(pending, 0));
      pending += sweep(top, bottom, rotations_ + pending);
    }
  }
  rotate(algebra, pending);
}

// One QL step with Wilkinson's shift on rows [top, bottom]: a rotation of the last two makes a
// bulge beside the band, which the others chase up and out. Returns the number of rotations.
template <class T>
std::size_t Eigenvectors<T>::sweep(std::size_t top, std::size_t bottom,
                                   Rotation<T> *rotations) const {
  double *const d = diagonal_;
  double *const e = beside_;
  const double half_gap = (d[top + 1] - d[top]) / 2;
  const double radius = std::sqrt(half_gap * half_gap + e[top] * e[top]);
  const double shift = d[top] - e[top] * e[top] / (half_gap + std::copysign(radius, half_gap));

  double kept = d[bottom] - shift;
  double bulge = e[bottom - 1];
  for (std::size_t i = bottom; i-- > top;) {
    // Not std::hypot, whose last bit differs between C libraries.
    const double length = std::sqrt(kept * kept + bulge * bulge);
    const bool is_tiny = !(length > 0x1p-480);  // the squares have lost their digits
    const double c = is_tiny ? 1 : kept / length;
    const double s = is_tiny ? 0 : bulge / length;
    if (i + 1 < bottom) e[i + 1] = length;
    const double mixed = s * (d[i] - d[i + 1]) + 2 * c * e[i];
    d[i] -= s * mixed;
    d[i + 1] += s * mixed;
    kept = e[i] = c * mixed - e[i];
    if (i > top) {
      bulge = s * e[i - 1];
      e[i - 1] *= c;
    }
    *rotations++ = {i, static_cast<T>(c), static_cast<T>(s)};
  }
  return bottom - top;
}

// A strip of columns stays in the cache for all of the rotations.
template <class T>
void Eigenvectors<T>::rotate(const Algebra<T> &algebra, std::size_t count) const {
  constexpr std::size_t kStrip = 8 * kPanel<T>;
  const std::size_t work = count / 4 * n_;
  algebra.team.share(divide_up(n_, kStrip), work, [&](std::size_t begin, std::size_t end) {
    for (std::size_t left = begin * kStrip; left < end * kStrip; left += kStrip) {
      const Matrix<T> strip = vectors_.from(0, left).top_left(n_, std::min(kStrip, n_ - left));
      algebra.routines.rotate(rotations_, count, strip);
    }
  });
}

template class Eigenvectors<float>;
template class Eigenvectors<double>;

}  // namespace optstep::linalg
