// Lion (Chen et al., 2023).
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Lion : Rule<Lion> {
  static constexpr const char *name = "lion";
  static constexpr const char *help = "steps of equal size along the sign of the momentum";
  static constexpr std::array options{
      option::lr(1e-4),
      option::decoupled_decay(1e-3),
      Option{"beta1", 0.9, kBelowOne, "weight of the average in the step", Access::schedulable},
      Option{"beta2", 0.99, kBelowOne, "decay of the gradient's average"},
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{Slot{.name = "exp_avg"}};
  static constexpr NarrowLoops narrow_loops = NarrowLoops::bf16_weights;
  static constexpr std::array<Features, 3> fast_paths{kShrinks | kDithers, kShrinks, 0};

  template <class V>
  struct Scalars {
    V lr, odds, rate2;
  };

  static Scalars<double> prepare(Step<Lion> &step) {
    step.decouple_decay();
    return {step["lr"], step["beta1"] / (1 - step["beta1"]), 1 - step["beta2"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[m] = e.state;
    const V direction = sign(fma(k.odds, m, e.g));  // that of beta1 m + (1 - beta1) g
    m = blend(m, e.g, k.rate2);
    return {k.lr, direction};
  }
};

}  // namespace optstep::rules
