// What the schemes for whole matrices have in common.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>

#include "base/chunk.hpp"
#include "linalg/algebra.hpp"
#include "schemes/matrix_reading.hpp"
#include "schemes/workers.hpp"
#include "step/job.hpp"

namespace optstep::schemes {

// Room for all of a tensor's elements, as a kernel's input or output.
template <class T>
T *take_elements(linalg::Scratch &scratch, std::size_t count) {
  return scratch.take<T>(round_up(count, kMaxLanes));
}

// Matrix `index` of a stack, as it lies in memory: transposed if the stack is column-major.
template <class T>
linalg::Matrix<T> matrix_in(T *elements, const Matrices &stack, std::size_t index) {
  T *const first = elements + index * stack.size_of_one();
  if (stack.is_column_major) return {first, stack.columns, stack.rows};
  return {first, stack.rows, stack.columns};
}

// A plan with scratch for the tensor, and for each matrix that is being worked on.
TensorPlan plan_matrices(const Scheme &scheme, const TensorSpec &tensor, const Matrices &stack,
                         std::size_t tensor_bytes, std::size_t matrix_bytes);

// The Frobenius norm of consecutive elements. `sums` is room for one double for each chunk.
template <class T>
double norm_of(const Workers &workers, std::span<const T> values, double *sums) {
  workers.team.share_chunks(values.size(), [&](std::size_t begin, std::size_t count) {
    workers.kernels.in<T>().sum_squares(&values[begin], kFormatOf<T>, count, sums + begin / kChunk);
  });
  return std::sqrt(sum_of_chunks(sums, values.size()));
}

}  // namespace optstep::schemes
