// LAMB (You et al., 2020) as optax has it.
#pragma once

#include "rules/adam.hpp"
#include "rules/lars.hpp"
#include "schemes/tensor_sums.hpp"

namespace optstep::rules {

struct Lamb : Rule<Lamb> {
  static constexpr const char *name = "lamb";
  static constexpr const char *help = "AdamW with each tensor's step scaled to its norm";
  static constexpr std::array options{
      option::lr(1e-3),  option::weight_decay(0, "adds weight_decay * p to Adam's step"),
      option::beta1(),   option::beta2(),
      option::eps(1e-6), option::eps_root(),
      option::cautious()};
  static constexpr std::array slots{
      kFirstMoment,
      // At 8 bits its noise would add to the norm, and so take from every step.
      Slot{.name = "exp_avg_sq", .min_bits = 16, .nonnegative = true}};
  using Scheme = schemes::TensorSums;

  template <class V>
  struct Scalars {
    V rate1, rate2, corrections, eps, eps_root, decay, step_size;
  };

  static Scalars<double> prepare(Step<Lamb> &step) {
    step.decay = {};
    const double correction = bias_correction(step["beta2"], step.t);
    const double root = std::sqrt(correction);
    return {.rate1 = 1 - step["beta1"],
            .rate2 = 1 - step["beta2"],
            .corrections = root / bias_correction(step["beta1"], step.t),
            .eps = step["eps"] * root,
            .eps_root = step["eps_root"] * correction,
            .decay = step["weight_decay"],
            .step_size = step["lr"] * trust_ratio(step, 1, 0)};
  }

  template <class V>
  static Terms<V> terms(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[m, s] = e.state;
    m = blend(m, e.g, k.rate1);
    s = blend_square(s, e.g, k.rate2);
    return {fma(k.corrections, m / (sqrt(s + k.eps_root) + k.eps), k.decay * e.p), e.p};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    return {k.step_size, terms(k, e)[0]};
  }
};

}  // namespace optstep::rules
