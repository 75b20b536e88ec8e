// What the engine holds for one tensor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "state/placer.hpp"

namespace optstep {

// What a step reads of every tensor comes first.
struct Tensor {
  std::size_t size;  // of the slice that this process holds
  std::uint32_t group;
  Format param_format;
  Format grad_format;
  bool is_external;  // its arrays are the caller's
  Storage storage;
  // For the caller's gradient, and for one that the engine holds in the type of the arithmetic.
  RuleKernels kernels;
  RuleKernels own_gradient_kernels;
  Placement memory;
  TensorPlan plan;

  [[nodiscard]] Format arithmetic() const { return arithmetic_of(param_format); }
  [[nodiscard]] const StateRef &state() const { return memory.state; }
  [[nodiscard]] std::size_t chunks() const { return divide_up(size, kChunk); }
  // Scratch for a sum over each chunk, of the first or the second of two terms.
  [[nodiscard]] double *chunk_sums(std::size_t term) const {
    return memory.chunk_sums + term * chunks();
  }
};

}  // namespace optstep
