// Polyak's heavy ball, with lr inside the velocity.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Momentum : Rule<Momentum> {
  static constexpr const char *name = "momentum";
  static constexpr const char *help = "classical momentum, with lr inside the velocity";
  static constexpr std::array options{option::lr(1e-2), option::weight_decay(0),
                                      option::momentum(0.9), option::cautious()};
  static constexpr std::array slots{Slot{.name = "velocity"}};

  template <class V>
  struct Scalars {
    V lr, momentum;
  };

  static Scalars<double> prepare(Step<Momentum> &step) { return {step["lr"], step["momentum"]}; }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[v] = e.state;
    v = fnma(k.lr, e.g, k.momentum * v);
    return move_by(v);
  }
};

}  // namespace optstep::rules
