// Adagrad (Duchi, Hazan and Singer, 2011).
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Adagrad : Rule<Adagrad> {
  static constexpr const char *name = "adagrad";
  static constexpr const char *help = "steps scaled by the sum of all squared gradients";
  static constexpr std::array options{
      option::lr(1e-2), option::weight_decay(0), option::eps(1e-10),
      Option{"lr_decay", 0, kNonNegative, "divides lr by 1 + (t - 1) * lr_decay"},
      Option{"initial_accumulator_value", 0, kPositiveOrZero, "where the sum starts",
             Access::creation_only}};
  static constexpr std::array slots{Slot{.name = "sum",
                                         .min_bits = 32,
                                         .nonnegative = true,
                                         .starts_at = "initial_accumulator_value"}};

  template <class V>
  struct Scalars {
    V lr, eps;
  };

  static Scalars<double> prepare(Step<Adagrad> &step) {
    return {step["lr"] / (1 + (step.count() - 1) * step["lr_decay"]), step["eps"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[sum] = e.state;
    sum = saturate(e.dither.add(sum, e.g, e.g));
    return {k.lr, e.g / (sqrt(sum) + k.eps)};
  }
};

}  // namespace optstep::rules
