#include "schemes/matrices.hpp"

#include <cstdint>

namespace optstep::schemes {

TensorPlan plan_matrices(const Scheme &scheme, const TensorSpec &tensor, const Matrices &stack,
                         std::size_t tensor_bytes, std::size_t matrix_bytes) {
  // Scratch is a few copies of the tensor, padded to whole panels. Its size must not have wrapped.
  const double padded = (stack.rows + 32.0) * (stack.columns + 32.0) + tensor.size;
  tensor.require(padded * 4 * size_of(tensor.arithmetic()) < static_cast<double>(SIZE_MAX),
                 Status::memory, "its scratch is too large to be allocated");

  constexpr std::size_t kMostForEachThread = std::size_t{8} << 20U;
  TensorPlan plan{.scheme = &scheme, .matrices = stack};
  if (tensor_bytes + matrix_bytes <= kMostForEachThread) {
    plan.thread_scratch = tensor_bytes + matrix_bytes;
  } else if (stack.count > 1 && matrix_bytes <= kMostForEachThread) {
    plan.shared_scratch = tensor_bytes;
    plan.thread_scratch = matrix_bytes;
  } else {
    plan.shared_scratch = tensor_bytes + matrix_bytes;
  }
  return plan;
}

}  // namespace optstep::schemes
