#pragma once

#include "step/context.hpp"
#include "step/grad_stats.hpp"
#include "step/job.hpp"

namespace optstep {

// Reads the jobs' gradients once. It adds chunks in order and then tensors in order, whichever
// threads read them.
GradStats measure_gradient(const Context &context, const JobList &list, double unscale);

}  // namespace optstep
