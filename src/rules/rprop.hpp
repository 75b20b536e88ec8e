// Resilient backpropagation (Riedmiller and Braun, 1993) as torch.optim has it.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Rprop : Rule<Rprop> {
  static constexpr const char *name = "rprop";
  static constexpr const char *help = "a step size per element, adapted by the sign of g alone";
  static constexpr std::array options{
      Option{"lr", 1e-2, kNonNegative, "the first step size", Access::creation_only},
      option::weight_decay(0),
      Option{"eta_minus", 0.5, kInsideUnit, "multiplies the step size when g changes sign"},
      Option{"eta_plus", 1.2, kAboveOne, "multiplies the step size when g keeps its sign"},
      Option{"step_size_min", 1e-6, kPositiveOrZero, "the least step size"},
      Option{"step_size_max", 50, kPositive, "the greatest step size"}};
  static constexpr std::array slots{
      Slot{.name = "prev"},
      Slot{.name = "step_size", .min_bits = 16, .nonnegative = true, .starts_at = "lr"}};

  static const char *contradiction(const Step<Rprop> &step) {
    return step["step_size_min"] > step["step_size_max"]
               ? "step_size_min must not exceed step_size_max"
               : nullptr;
  }

  template <class V>
  struct Scalars {
    V shrink, grow, least, greatest;
  };

  static Scalars<double> prepare(Step<Rprop> &step) {
    return {step["eta_minus"], step["eta_plus"], step["step_size_min"], step["step_size_max"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[previous, size] = e.state;
    const V zero(0);
    const V direction = sign(e.g);
    const V agreement = direction * previous;  // g * previous could underflow
    size = size * if_less(agreement, zero, k.shrink, if_less(zero, agreement, k.grow, V(1)));
    size = min(k.greatest, max(k.least, size));
    previous = if_less(agreement, zero, zero, e.g);
    return {size, if_less(agreement, zero, zero, direction)};
  }
};

}  // namespace optstep::rules
