// From options and counts to the numbers that kernels take.
#pragma once

#include <array>
#include <cstdint>

#include "model/group.hpp"
#include "model/settings.hpp"
#include "state/tensor.hpp"
#include "step/meter.hpp"

namespace optstep {

// What holds for every tensor in one step.
struct Decision {
  Decision(const Settings &settings, std::uint64_t taken, const Reading *reading, double unscale);

  std::uint64_t seed;
  double scale;
  double rescale = 1;
  double limit;
  bool is_averaging;  // otherwise an average just follows the weights
  double ema_rate;    // 0 for the equal-weight average
};

// The tensors of a group that have the same history, which is nearly always all of them. They
// share one computation of bias corrections and the like.
struct Cohort {
  Cohort(const Progress &progress, const Group &owner, const OptionValues &in_force,
         const Decision &decided)
      : before(progress), group(&owner), values(&in_force), decision(&decided) {
    prepare();
  }

  Progress before;
  Progress after;
  Launch launch;
  const Group *group;
  const OptionValues *values;  // after schedules
  const Decision *decision;

  // Sets `after` and `launch` from the rest. A rule with sums also needs them, and the tensor.
  void prepare(const std::array<double, 2> &sums = {}, const Tensor *tensor = nullptr);
};

}  // namespace optstep
