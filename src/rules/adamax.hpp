// Adam under the infinity norm (Kingma and Ba, 2015).
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct Adamax : Rule<Adamax> {
  static constexpr const char *name = "adamax";
  static constexpr const char *help = "Adam scaled by a decaying maximum of |g|";
  static constexpr std::array options{
      option::lr(2e-3),  option::weight_decay(0),
      option::beta1(),   Option{"beta2", 0.999, kBelowOne, "decay of the maximum"},
      option::eps(1e-8), option::cautious()};
  static constexpr std::array slots{kFirstMoment,
                                    // A maximum keeps each upward rounding and forgets the others.
                                    Slot{.name = "exp_inf", .min_bits = 16, .nonnegative = true}};

  template <class V>
  struct Scalars {
    V rate1, rate2, step_size, eps;
  };

  static Scalars<double> prepare(Step<Adamax> &step) {
    return {1 - step["beta1"], 1 - step["beta2"],
            step["lr"] / bias_correction(step["beta1"], step.t), step["eps"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[m, u] = e.state;
    m = blend(m, e.g, k.rate1);
    u = max(decayed(u, k.rate2), abs(e.g) + k.eps);
    return {k.step_size, m / u};
  }
};

}  // namespace optstep::rules
