// The centered RMSProp with momentum of Graves (2013).
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct RmsPropGraves : Rule<RmsPropGraves> {
  static constexpr const char *name = "rmsprop_graves";
  static constexpr const char *help = "Graves's centered RMSProp with momentum";
  static constexpr std::array options{option::lr(1e-4),
                                      option::weight_decay(0),
                                      Option{"alpha", 0.95, kBelowOne, "decay of the averages"},
                                      option::momentum(0.9),
                                      option::eps_in_root(1e-4),
                                      option::cautious()};
  static constexpr std::array slots{Slot{.name = "grad_avg", .min_bits = 32},
                                    Slot{.name = "variance", .nonnegative = true},
                                    Slot{.name = "velocity"}};

  template <class V>
  struct Scalars {
    V lr, rate, momentum, eps;
  };

  static Scalars<double> prepare(Step<RmsPropGraves> &step) {
    return {step["lr"], 1 - step["alpha"], step["momentum"], step["eps"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 3> &e) {
    auto &[mean, variance, v] = e.state;
    blend_centered(mean, variance, e.g, k.rate);
    v = fnma(k.lr, e.g / sqrt(variance + k.eps), k.momentum * v);
    return move_by(v);
  }
};

}  // namespace optstep::rules
