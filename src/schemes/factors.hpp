// The scope `factored`: g^2 as running means of its rows and columns. T is float or double.
#pragma once

#include <cstddef>

#include "step/job.hpp"

namespace optstep {

// Matrices no larger than this on either side, such as a convolution's kernels, are taken one by
// one without vectors, and need no scratch for their columns.
inline constexpr std::size_t kSmallSide = 7;
inline bool is_small(Grid grid) { return grid.height <= kSmallSide && grid.width <= kSmallSide; }

// Moves the running means.
template <class T>
void update_factors(const Context &context, const Job &job, const Launch &launch);

// After update_factors: g^2 of some elements, as those means estimate it.
template <class T>
void estimate_squares(const Context &context, const Tensor &tensor, std::size_t begin,
                      std::size_t count, T *out);

}  // namespace optstep
