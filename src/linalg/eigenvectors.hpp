// Eigenvectors of a symmetric matrix: reflections make it tridiagonal, and the implicit QL
// iteration then makes it diagonal.
#pragma once

#include <cstddef>
#include <span>

#include "linalg/algebra.hpp"
#include "linalg/householder.hpp"

namespace optstep::linalg {

// Fills `order` with the indices of `values`, largest first. Equal values keep their order, and NaN
// comes last.
void sort_descending(const double *values, std::span<std::size_t> order);

// For n x n matrices. T is float or double.
template <class T>
class Eigenvectors {
 public:
  Eigenvectors(std::size_t n, Scratch &scratch);

  // Reads the lower triangle of `matrix`, and writes orthonormal eigenvectors to the rows of `out`,
  // by descending eigenvalue.
  void compute(const Algebra<T> &algebra, const Matrix<T> &matrix, const Matrix<T> &out) const;

 private:
  // Rotations are gathered for about this many sweeps, and then applied together.
  static constexpr std::size_t kSweepsAtOnce = 32;

  void copy_normalized(const Algebra<T> &algebra, const Matrix<T> &matrix) const;
  void tridiagonalize(const Algebra<T> &algebra) const;
  void diagonalize(const Algebra<T> &algebra) const;
  std::size_t sweep(std::size_t top, std::size_t bottom, Rotation<T> *rotations) const;
  void rotate(const Algebra<T> &algebra, std::size_t count) const;

  std::size_t n_;
  Householder<T> householder_;
  Matrix<T> reduced_;
  Matrix<T> vectors_;
  T *image_;  // of a reflection's vector under the matrix
  double *diagonal_;
  double *beside_;  // element i couples rows i and i + 1
  Rotation<T> *rotations_;
  std::size_t *order_;
};

}  // namespace optstep::linalg
