// RMSProp (Tieleman and Hinton, 2012) as torch.optim has it.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct RmsProp : Rule<RmsProp> {
  static constexpr const char *name = "rmsprop";
  static constexpr const char *help = "steps scaled by an average of the squared gradient";
  static constexpr std::array options{
      option::lr(1e-2),
      option::weight_decay(0),
      Option{"alpha", 0.99, kBelowOne, "decay of the averages"},
      option::eps(1e-8),
      option::momentum(0),
      Option{"centered", 0, kSwitch, "scale by the variance of g", Access::creation_only},
      option::cautious()};
  static constexpr std::array slots{
      Slot{.name = "square_avg", .nonnegative = true, .without = "centered"},
      Slot{.name = "variance", .nonnegative = true, .with = "centered"},
      // Its rounding error would count as variance.
      Slot{.name = "grad_avg", .min_bits = 32, .with = "centered"},
      Slot{.name = "momentum_buffer", .with = "momentum", .may_start_late = true}};

  static const char *contradiction(const Step<RmsProp> &step) {
    return step["cautious"] != 0 && step["momentum"] == 0 ? "cautious needs momentum above 0"
                                                          : nullptr;
  }

  template <class V>
  struct Scalars {
    V lr, rate, eps, momentum;
  };

  static Scalars<double> prepare(Step<RmsProp> &step) {
    return {step["lr"], 1 - step["alpha"], step["eps"], step["momentum"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 4> &e) {
    auto &[square, variance, mean, buffer] = e.state;
    if (e.has(square)) {
      variance = square = blend_square(square, e.g, k.rate);
    } else {
      blend_centered(mean, variance, e.g, k.rate);
    }
    V direction = e.g / (sqrt(variance) + k.eps);
    if (e.has(buffer)) direction = buffer = fma(k.momentum, buffer, direction);
    return {k.lr, direction};
  }
};

}  // namespace optstep::rules
