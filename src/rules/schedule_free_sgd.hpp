// Schedule-Free SGD.
#pragma once

#include "rules/schedule_free.hpp"

namespace optstep::rules {

struct ScheduleFreeSgd : ScheduleFree<ScheduleFreeSgd> {
  static constexpr const char *name = "schedule_free_sgd";
  static constexpr const char *help = "SGD with averaging in place of a schedule";
  static constexpr std::array options{
      option::lr(1),
      option::weight_decay(0),
      Option{"momentum", 0.9, kBeta, "weight of the average in p", Access::schedulable},
      kWarmup,
      kStepPower,
      kLrPower};
  static constexpr const char *lookback_option = "momentum";
  static constexpr std::array slots{kIterate};

  template <class V>
  struct Scalars {
    V of_z, of_y, towards_z, of_clamp;
  };

  static Scalars<double> prepare(Step<ScheduleFreeSgd> &step) {
    const Rates rates = advance(step, step["momentum"]);
    return {rates.of_z, rates.of_y, rates.towards_z, rates.of_clamp};
  }

  template <class V>
  static void update(const Scalars<V> &k, Element<V, 1> &e) {
    descend(k, e.g, e);
  }
};

}  // namespace optstep::rules
