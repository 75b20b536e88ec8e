// The state that follows the weights: their copies and their average, and the weights to evaluate.
#pragma once

#include <cstddef>

#include "state/store.hpp"

namespace optstep {

// Starts the tensor's unfilled copies of the weights from the parameters.
void fill_copies(const Kernels &kernels, const Team &team, const Tensor &tensor,
                 const void *params) noexcept;

// Writes the weights to evaluate or ship. `out` has the parameters' type, and may be `params`.
void evaluate(const Kernels &kernels, const Team &team, const Tensor &tensor, const RuleInfo &rule,
              const void *params, void *out) noexcept;

}  // namespace optstep
