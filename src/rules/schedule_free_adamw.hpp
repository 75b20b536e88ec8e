// Schedule-Free AdamW.
#pragma once

#include "rules/schedule_free.hpp"

namespace optstep::rules {

struct ScheduleFreeAdamW : ScheduleFree<ScheduleFreeAdamW> {
  static constexpr const char *name = "schedule_free_adamw";
  static constexpr const char *help = "AdamW with averaging in place of a schedule";
  static constexpr std::array options{
      option::lr(2.5e-3),
      option::weight_decay(0, "adds weight_decay * p to the scaled gradient"),
      Option{"beta1", 0.9, kBeta, "weight of the average in p", Access::schedulable},
      option::beta2(),
      option::eps(1e-8),
      kWarmup,
      kStepPower,
      kLrPower};
  static constexpr const char *lookback_option = "beta1";
  static constexpr std::array slots{kIterate, Slot{.name = "exp_avg_sq", .nonnegative = true}};

  template <class V>
  struct Scalars {
    V of_z, of_y, towards_z, of_clamp, rate2, eps, decay;
  };

  static Scalars<double> prepare(Step<ScheduleFreeAdamW> &step) {
    step.decay = {};
    const Rates rates = advance(step, step["beta1"]);
    // The bias correction moves out of the direction, into the rates.
    const double root = std::sqrt(bias_correction(step["beta2"], step.t));
    return {.of_z = rates.of_z * root,
            .of_y = rates.of_y * root,
            .towards_z = rates.towards_z,
            .of_clamp = rates.of_clamp,
            .rate2 = 1 - step["beta2"],
            .eps = step["eps"] * root,
            .decay = step["weight_decay"] / root};
  }

  template <class V>
  static void update(const Scalars<V> &k, Element<V, 2> &e) {
    V &s = e.state[1];
    s = blend_square(s, e.g, k.rate2);
    descend(k, fma(k.decay, e.p, e.g / (sqrt(s) + k.eps)), e);
  }
};

}  // namespace optstep::rules
