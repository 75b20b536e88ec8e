// LARS (You, Gitman and Ginsburg, 2017) as optax has it.
#pragma once

#include "rules/rule.hpp"
#include "schemes/tensor_sums.hpp"

namespace optstep::rules {

// |p| / |update| from the sums of their squares; 1 where either is zero.
inline double trust_ratio(const StepFacts &step, double coefficient, double eps) {
  const auto [update, weights] = step.sums;
  if (update == 0 || weights == 0) return 1;
  return coefficient * std::sqrt(weights) / (std::sqrt(update) + eps);
}

struct Lars : Rule<Lars> {
  static constexpr const char *name = "lars";
  static constexpr const char *help = "momentum with each tensor's step scaled to its norm";
  static constexpr std::array options{
      option::lr(1e-3),
      option::weight_decay(0),
      Option{"trust_coefficient", 1e-3, kPositive, "multiplies the ratio |p| / |g|"},
      Option{"eps", 0, kPositiveOrZero, "added to |g|"},
      option::momentum(0.9),
      option::nesterov(0),
      option::cautious()};
  static constexpr std::array slots{Slot{.name = "velocity"}};
  using Scheme = schemes::TensorSums;

  static const char *contradiction(const Step<Lars> &step) {
    return step["nesterov"] != 0 && step["momentum"] == 0 ? "nesterov needs momentum above 0"
                                                          : nullptr;
  }

  template <class V>
  struct Scalars {
    V step_size, momentum, of_descent, of_velocity;
  };

  static Scalars<double> prepare(Step<Lars> &step) {
    const bool nesterov = step["nesterov"] != 0;
    return {.step_size = step["lr"] * trust_ratio(step, step["trust_coefficient"], step["eps"]),
            .momentum = step["momentum"],
            .of_descent = nesterov ? 1.0 : 0.0,
            .of_velocity = nesterov ? step["momentum"] : 1};
  }

  template <class V>
  static Terms<V> terms(const Scalars<V> & /*k*/, Element<V, 1> &e) {
    return {e.g, e.p};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[v] = e.state;
    const V descent = -(k.step_size * e.g);
    v = fma(k.momentum, v, descent);
    return move_by(fma(k.of_velocity, v, k.of_descent * descent));
  }
};

}  // namespace optstep::rules
