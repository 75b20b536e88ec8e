// Householder reflections, and the QR decomposition. Vectors are rows here, so that each is
// contiguous. Reflections give an orthonormal result whatever the rank of the input.
#pragma once

#include <cstddef>

#include "linalg/algebra.hpp"

namespace optstep::linalg {

// For n x n matrices. Reflection j is I - tau_j v_j^T v_j, and v_j takes the place of row j of the
// matrix that is being reduced. T is float or double.
template <class T>
class Householder {
 public:
  Householder(std::size_t n, Scratch &scratch);

  // Writes orthonormal rows to q, of which the first k span the first k rows of `a`, for every k.
  // That is the Q of the QR decomposition of a's transpose. `a` is overwritten.
  void orthonormalize(const Algebra<T> &algebra, const Matrix<T> &a, const Matrix<T> &q) const;

  // Turns row j of `a` into the reflection that clears its elements after `pivot` >= j and leaves
  // those before it. Returns what the pivot becomes. No element may be far above 1.
  T make_reflection(const Algebra<T> &algebra, const Matrix<T> &a, std::size_t j,
                    std::size_t pivot) const;

  [[nodiscard]] T tau(std::size_t j) const { return taus_[j]; }

  // q = the product of all n reflections, with the last on the left.
  void multiply_out(const Algebra<T> &algebra, const Matrix<T> &a, const Matrix<T> &q) const;

 private:
  // So many reflections are applied at once, by matrix products.
  static constexpr std::size_t kGroup = 32;

  enum class Order { first_to_last, last_to_first };

  void reflect(const Algebra<T> &algebra, const Matrix<T> &a, std::size_t first, Order order,
               const Matrix<T> &rows) const;

  T *taus_;
  T *packed_;
  Matrix<T> overlaps_;     // kGroup x kGroup
  Matrix<T> triangle_;     // kGroup x kGroup
  Matrix<T> combined_;     // kGroup x n
  Matrix<T> projections_;  // n x kGroup
};

}  // namespace optstep::linalg
