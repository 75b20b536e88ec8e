// The matrix part of Muon: an iteration that drives the singular values of a matrix towards 1.
#pragma once

#include <cstddef>

namespace optstep {

// `steps` times: X <- (a I + b G + c G^2) X, with G = X X^T.
struct NewtonSchulz {
  double a, b, c;
  int steps;
};

// Elements of workspace that orthogonalize needs.
std::size_t newton_schulz_workspace(std::size_t rows, std::size_t columns);

// Iterates on the row-major matrix x, whose Frobenius norm is at most 1, and overwrites it. Returns
// where the result is: x or a part of the workspace. Needs load_blas() and sizes up to INT_MAX.
// With one thread it enters no parallel region. T is float or double.
template <class T>
T *orthogonalize(const NewtonSchulz &iteration, T *x, std::size_t rows, std::size_t columns,
                 T *workspace, int threads);

}  // namespace optstep
