// The Newton-Schulz iteration, which drives the singular values of a matrix towards 1.
#pragma once

#include <cstddef>

#include "linalg/algebra.hpp"
#include "linalg/quintic.hpp"

namespace optstep::linalg {

// Whether every singular value up to 1 stays far from overflow, if each step is off by this share.
bool stays_bounded(const Iteration &iteration, double error);

// For matrices of one shape, with no side of 0. T is float or double.
template <class T>
class NewtonSchulz {
 public:
  NewtonSchulz(std::size_t rows, std::size_t columns, Scratch &scratch);

  // Iterates in place from scale * x, whose Frobenius norm is at most 1.
  void orthogonalize(const Algebra<T> &algebra, const Iteration &iteration, const Matrix<T> &x,
                     T scale) const;

 private:
  class Run;

  bool takes_gram_steps_;
  T *packed_;             // X, or a small matrix
  T *packed_multiplier_;  // what it is multiplied by
  Matrix<T> gram_;
  Matrix<T> polynomial_;  // these two are only for Gram steps
  Matrix<T> total_;
};

}  // namespace optstep::linalg
