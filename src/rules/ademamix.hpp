// AdEMAMix (Pagliardini, Ablin and Grangier, 2024).
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct AdemaMix : Rule<AdemaMix> {
  static constexpr const char *name = "ademamix";
  static constexpr const char *help = "AdamW with a second, slow average of the gradient";
  static constexpr std::array options{
      option::lr(1e-3),
      option::decoupled_decay(0),
      option::beta1(),
      option::beta2(),
      Option{"beta3", 0.9999, kBelowOne, "decay of the slow average"},
      Option{"alpha", 5, kNonNegative, "weight of the slow average in the step"},
      option::eps(1e-8),
      option::eps_root(),
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{kFirstMoment,
                                    // At 8 bits its rounding noise would outweigh its value.
                                    Slot{.name = "exp_avg_slow", .min_bits = 16}, kSecondMoment};

  template <class V>
  struct Scalars {
    V rate1, rate2, rate3, of_fast, of_slow, eps, eps_root;
  };

  static Scalars<double> prepare(Step<AdemaMix> &step) {
    step.decouple_decay();
    const double correction = bias_correction(step["beta2"], step.t);
    const double root = std::sqrt(correction);
    return {.rate1 = 1 - step["beta1"],
            .rate2 = 1 - step["beta2"],
            .rate3 = 1 - step["beta3"],
            .of_fast = step["lr"] * root / bias_correction(step["beta1"], step.t),
            .of_slow = step["lr"] * root * step["alpha"],
            .eps = step["eps"] * root,
            .eps_root = step["eps_root"] * correction};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 3> &e) {
    auto &[fast, slow, s] = e.state;
    fast = blend(fast, e.g, k.rate1);
    slow = blend(slow, e.g, k.rate3);
    s = blend_square(s, e.g, k.rate2);
    return {V(1), fma(k.of_fast, fast, k.of_slow * slow) / (sqrt(s + k.eps_root) + k.eps)};
  }
};

}  // namespace optstep::rules
