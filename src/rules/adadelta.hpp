// Adadelta (Zeiler, 2012).
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Adadelta : Rule<Adadelta> {
  static constexpr const char *name = "adadelta";
  static constexpr const char *help = "steps scaled by the ratio of past steps to past gradients";
  static constexpr std::array options{option::lr(1), option::weight_decay(0),
                                      Option{"rho", 0.9, kBelowOne, "decay of the averages"},
                                      option::eps_in_root(1e-6)};
  // Each step multiplies acc_delta by a ratio near 1, so the rounding errors of both compound.
  static constexpr std::array slots{Slot{.name = "square_avg", .min_bits = 16, .nonnegative = true},
                                    Slot{.name = "acc_delta", .min_bits = 32, .nonnegative = true}};

  template <class V>
  struct Scalars {
    V lr, rate, eps;
  };

  static Scalars<double> prepare(Step<Adadelta> &step) {
    return {step["lr"], 1 - step["rho"], step["eps"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[s, x] = e.state;
    s = blend_square(s, e.g, k.rate);
    // The square of the step takes one root where the paper takes two.
    const V delta_squared = saturate(saturate(e.g * e.g) / (s + k.eps) * (x + k.eps));
    x = blend(x, delta_squared, k.rate);
    return {k.lr, copysign(sqrt(delta_squared), e.g)};
  }
};

}  // namespace optstep::rules
