// The state that follows the weights: their copies and their average, and the weights to evaluate.
#pragma once

#include <cstddef>

#include "state/store.hpp"

namespace optstep {

// Before a tensor moves: starts its unfilled copies of the weights from the parameters, and brings
// its average up to date with the steps in which it stood still.
void refresh_copies(const Kernels &kernels, const Team &team, const Tensor &tensor,
                    const RuleInfo &rule, const void *params) noexcept;

// Writes the weights to evaluate or ship. `out` has the parameters' type, and may be `params`.
void evaluate(const Kernels &kernels, const Team &team, const Tensor &tensor, const RuleInfo &rule,
              const void *params, void *out) noexcept;

// Clamps weights in the tensor's format. An average can lie outside a box that it predates.
void confine(const Kernels &kernels, const Team &team, const Tensor &tensor, Box<double> box,
             void *weights) noexcept;

}  // namespace optstep
