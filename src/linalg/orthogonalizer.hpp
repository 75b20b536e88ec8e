// The Newton-Schulz iteration, which drives the singular values of a matrix towards 1.
#pragma once

#include <cstddef>
#include <span>

#include "linalg/algebra.hpp"

namespace optstep::linalg {

// One step: X <- (a I + b G + c G^2) X, with G = X X^T.
struct Quintic {
  double a, b, c;
};

struct Iteration {
  std::span<const Quintic> quintics;  // one for each step; the last one repeats
  int steps;
  bool in_bf16;  // whether the factors of each product are rounded; double ignores it
  // It diverges if a singular value comes out 1% too large. Muon's own quintic allows 5%.
  bool has_narrow_margin = false;

  [[nodiscard]] const Quintic &at(int step) const {
    return quintics[std::min<std::size_t>(step, quintics.size() - 1)];
  }
};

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
