#include "schemes/matrix_reading.hpp"

#include <algorithm>
#include <utility>

#include "model/tensor_spec.hpp"

namespace optstep::schemes {

bool MatrixReading::finds_matrices_in(const TensorSpec &tensor) const {
  return std::ssize(tensor.shape) >= std::max(stack_dims, 0) + 2;
}

Matrices MatrixReading::read(const TensorSpec &tensor, const Group &group) const {
  const std::size_t rank = tensor.shape.size();
  if (stack_dims < 0 && outputs_last < 0) {
    tensor.require(rank == 2 || !tensor.is_column_major, Status::unsupported, group.rule().name,
                   " cannot tell where the outputs of a column-major tensor of rank ", rank,
                   " are; set outputs_last or stack_dims (stack_dims 0 is 1.0's reading)");
    tensor.require(rank != 3, Status::unsupported, group.rule().name,
                   " cannot tell a stack of matrices from a 1-D convolution; set stack_dims to 1 ",
                   "or to 0, which is 1.0's reading");
  }
  const std::size_t first = std::max(stack_dims, 0);
  // The shape is in the order of memory, which for a column-major tensor is last to first.
  const bool outputs_are_slowest = (outputs_last == 1) == tensor.is_column_major;
  if (outputs_are_slowest) return tensor.as_matrices(first, first + 1);
  Matrices stack = tensor.as_matrices(first, rank - 1);
  std::swap(stack.rows, stack.columns);
  stack.is_column_major = true;
  return stack;
}

}  // namespace optstep::schemes
