// FTRL-Proximal (McMahan et al., 2013) as Keras has it.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Ftrl : Rule<Ftrl> {
  static constexpr const char *name = "ftrl";
  static constexpr const char *help = "follow the regularized leader, whose L1 gives exact zeros";
  static constexpr std::array options{
      option::lr(1e-3),
      option::decoupled_decay(0),
      Option{"learning_rate_power",
             -0.5,
             {.min = -1, .max = 0},
             "power of the accumulator in each element's rate"},
      Option{"initial_accumulator_value", 0.1, kPositiveOrZero, "where the accumulator starts",
             Access::creation_only},
      Option{"l1_regularization_strength", 0, kNonNegative, "weight of the penalty |p|"},
      Option{"l2_regularization_strength", 0, kNonNegative, "weight of the penalty p^2"},
      Option{"l2_shrinkage_regularization_strength", 0, kNonNegative,
             "adds twice this times p to g, but not in the accumulator"},
      Option{"beta", 0, kNonNegative, "added to the denominator"}};
  static constexpr std::array slots{Slot{.name = "accumulator",
                                         .min_bits = 32,
                                         .nonnegative = true,
                                         .starts_at = "initial_accumulator_value"},
                                    Slot{.name = "linear", .min_bits = 32}};

  // The rule divides by lr. Below this, a step changes nothing.
  static constexpr double kLeastLr = 1e-16;
  // Squares below this are near to being flushed, and a root of 0 would be divided by.
  static constexpr float kLeastAccumulator = 1e-36F;

  template <class V>
  struct Scalars {
    V lr, inverse_lr, exponent, l1, shrinkage, damping;
  };

  static Scalars<double> prepare(Step<Ftrl> &step) {
    const double lr = step["lr"];
    step.decay = {};
    if (lr < kLeastLr) return {};
    step.decouple_decay();
    return {.lr = lr,
            .inverse_lr = 1 / lr,
            .exponent = -step["learning_rate_power"],
            .l1 = step["l1_regularization_strength"],
            .shrinkage = 2 * step["l2_shrinkage_regularization_strength"],
            .damping = step["beta"] + 2 * lr * step["l2_regularization_strength"]};
  }

  template <class V>
  static void update(const Scalars<V> &k, Element<V, 2> &e) {
    if (first_lane(k.lr) == 0) return;
    auto &[accumulator, linear] = e.state;
    const auto root = [&](V x) {
      x = max(V(kLeastAccumulator), x);
      return first_lane(k.exponent) == 0.5 ? sqrt(x) : pow(x, k.exponent);
    };
    const V before = root(accumulator);
    accumulator = saturate(e.dither.add(accumulator, e.g, e.g));
    const V after = root(accumulator);
    // The difference of the two rounded roots is exact, so `linear` stays in step with `after`.
    linear = linear + fnma((after - before) * k.inverse_lr, e.p, fma(k.shrinkage, e.p, e.g));
    e.p = k.lr * ((Box<V>{-k.l1, k.l1}.clamp(linear) - linear) / (after + k.damping));
  }
};

}  // namespace optstep::rules
