// How a tensor is read as a stack of matrices, each with a row for each of a layer's outputs.
#pragma once

#include "base/format.hpp"

namespace optstep {
class Group;
struct TensorSpec;
}  // namespace optstep

namespace optstep::schemes {

// Both are -1 if unset, and then count as 0.
struct MatrixReading {
  int stack_dims;    // so many of the slowest dimensions number the matrices
  int outputs_last;  // of the others, the last is the outputs, and not the first

  // Whether two dimensions are left for each matrix.
  [[nodiscard]] bool finds_matrices_in(const TensorSpec &tensor) const;
  // For a tensor in which it finds them. Fails if neither is set and the shape leaves a doubt.
  [[nodiscard]] Matrices read(const TensorSpec &tensor, const Group &group) const;
};

}  // namespace optstep::schemes
