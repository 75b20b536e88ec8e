// The passes that follow a tensor's rows and columns. T is float or double.
#pragma once

#include <cstddef>

#include "optimizer/job.hpp"

namespace optstep {

// The whole update of sparse rows, or of a tensor whose scope is `rows`.
template <class T>
void update_rows(const Context &context, const Job &job);

// For the scope `factored`: moves the running row and column means of g^2.
template <class T>
void update_factors(const Context &context, const Job &job, const Launch &launch);

// After update_factors: g^2 of some elements, as those means estimate it.
template <class T>
void estimate_squares(const Context &context, const Tensor &tensor, std::size_t begin,
                      std::size_t count, T *out);

}  // namespace optstep
