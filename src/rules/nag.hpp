// Nesterov's accelerated gradient in Sutskever's form. p is the look-ahead point
// theta + momentum v, so the caller's gradient is taken in the right place.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Nag : Rule<Nag> {
  static constexpr const char *name = "nag";
  static constexpr const char *help = "Nesterov's accelerated gradient";
  static constexpr std::array options{option::lr(1e-2), option::weight_decay(0),
                                      option::momentum(0.9)};
  static constexpr const char *lookback_option = "momentum";
  static constexpr std::array slots{Slot{.name = "velocity"}};
  static constexpr std::array numbers{Number{.name = "last_momentum", .range = kUpToOne}};

  template <class V>
  struct Scalars {
    V lr, momentum, last_momentum;
  };

  static Scalars<double> prepare(Step<Nag> &step) {
    const double last_momentum = step.numbers[0];
    step.numbers[0] = step["momentum"];
    return {step["lr"], step["momentum"], last_momentum};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[v] = e.state;
    const V descent = k.lr * e.g;
    v = fma(k.last_momentum, v, -descent);
    return move_by(fma(k.momentum, v, -descent));
  }

  // A bound stops an element dead, which brings theta to the bound with p.
  template <class V>
  static void confine(const Scalars<V> & /*k*/, const Box<V> &box, Element<V, 1> &e) {
    auto &[v] = e.state;
    v = if_less(V(0), abs(e.p - box.clamp(e.p)), V(0), v);
  }

  static double lookback(const double *kept) { return kept[0]; }

  template <class V>
  static V evaluate(V momentum, const Element<V, 1> &e) {
    return fnma(momentum, e.state[0], e.p);
  }
};

}  // namespace optstep::rules
