// Momentum as an exponential average of the gradient.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct EmaMomentum : Rule<EmaMomentum> {
  static constexpr const char *name = "ema_momentum";
  static constexpr const char *help = "descent along an exponential average of the gradient";
  static constexpr std::array options{option::lr(1e-2), option::weight_decay(0), option::beta1(),
                                      option::cautious()};
  static constexpr std::array slots{Slot{.name = "exp_avg"}};

  template <class V>
  struct Scalars {
    V lr, rate;
  };

  static Scalars<double> prepare(Step<EmaMomentum> &step) {
    return {step["lr"], 1 - step["beta1"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[m] = e.state;
    m = blend(m, e.g, k.rate);
    return {k.lr, m};
  }
};

}  // namespace optstep::rules
