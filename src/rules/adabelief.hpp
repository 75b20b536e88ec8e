// AdaBelief (Zhuang et al., 2020) as optax has it.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct AdaBelief : Rule<AdaBelief> {
  static constexpr const char *name = "adabelief";
  static constexpr const char *help = "Adam scaled by the gradient's distance from its average";
  static constexpr std::array options{
      option::lr(1e-3),
      option::decoupled_decay(0),
      option::beta1(),
      Option{"beta2", 0.999, kBelowOne, "decay of the squared distance's average"},
      option::eps(1e-16),
      Option{"eps_root", 1e-16, kPositiveOrZero, "added to that average at each step"},
      option::nesterov(0),
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{
      // Its rounding error would count as variance.
      Slot{.name = "exp_avg", .min_bits = 32}, Slot{.name = "exp_avg_var", .nonnegative = true}};

  template <class V>
  struct Scalars {
    V rate1, rate2, of_moment, of_gradient, step_size, eps, eps_root;
  };

  static Scalars<double> prepare(Step<AdaBelief> &step) {
    step.decouple_decay();
    const double beta1 = step["beta1"];
    const double correction = bias_correction(beta1, step.t);
    const double root = std::sqrt(bias_correction(step["beta2"], step.t));
    const bool nesterov = step["nesterov"] != 0;
    return {.rate1 = 1 - beta1,
            .rate2 = 1 - step["beta2"],
            .of_moment = nesterov ? beta1 / bias_correction(beta1, step.t + 1) : 1 / correction,
            .of_gradient = nesterov ? (1 - beta1) / correction : 0,
            .step_size = step["lr"] * root,
            .eps = step["eps"] * root,
            .eps_root = step["eps_root"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[m, s] = e.state;
    m = blend(m, e.g, k.rate1);
    s = blend_square(s, e.g - m, k.rate2) + k.eps_root;
    return {k.step_size, fma(k.of_moment, m, k.of_gradient * e.g) / (sqrt(s) + k.eps)};
  }
};

}  // namespace optstep::rules
