// Adan (Xie et al., 2022) as optax has it.
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct Adan : Rule<Adan> {
  static constexpr const char *name = "adan";
  static constexpr const char *help = "AdamW that looks ahead by the gradient's last change";
  static constexpr std::array options{
      option::lr(1e-3),
      option::decoupled_decay(0),
      option::beta1(0.98),
      Option{"beta2", 0.92, kBelowOne, "decay of the average of the gradient's change"},
      Option{"beta3", 0.99, kBelowOne, "decay of the squared gradient's average"},
      option::eps(1e-8),
      option::eps_root(1e-8),
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{kFirstMoment, Slot{.name = "exp_avg_diff"}, kSecondMoment,
                                    Slot{.name = "prev_grad"}};

  template <class V>
  struct Scalars {
    V rate1, rate2, rate3, has_previous, of_moment, of_change, step_size, eps, eps_root;
  };

  static Scalars<double> prepare(Step<Adan> &step) {
    step.decouple_decay();
    const double correction = bias_correction(step["beta3"], step.t);
    const double root = std::sqrt(correction);
    return {.rate1 = 1 - step["beta1"],
            .rate2 = 1 - step["beta2"],
            .rate3 = 1 - step["beta3"],
            .has_previous = step.t == 1 ? 0.0 : 1.0,
            .of_moment = 1 / bias_correction(step["beta1"], step.t),
            .of_change = (1 - step["beta2"]) / bias_correction(step["beta2"], step.t),
            .step_size = step["lr"] * root,
            .eps = step["eps"] * root,
            .eps_root = step["eps_root"] * correction};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 4> &e) {
    auto &[m, v, s, previous] = e.state;
    const V change = k.has_previous * (e.g - previous);
    previous = e.g;
    m = blend(m, e.g, k.rate1);
    v = blend(v, change, k.rate2);
    s = blend_square(s, fma(k.rate2, change, e.g), k.rate3);
    return {k.step_size, fma(k.of_moment, m, k.of_change * v) / (sqrt(s + k.eps_root) + k.eps)};
  }
};

}  // namespace optstep::rules
