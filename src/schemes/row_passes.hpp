#pragma once

#include "step/job.hpp"

namespace optstep {

// The whole update of sparse rows, or of a tensor whose scope is `rows`. T is float or double.
template <class T>
void update_rows(const Context &context, const Job &job);

}  // namespace optstep
