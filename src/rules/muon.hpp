// Muon (Jordan et al., 2024) as torch.optim has it, but iterating at full precision.
#pragma once

#include <algorithm>

#include "rules/rule.hpp"
#include "schemes/matrix.hpp"

namespace optstep::rules {

struct Muon : Rule<Muon> {
  static constexpr Range kCoefficient{.min = -100, .max = 100};

  static constexpr const char *name = "muon";
  static constexpr const char *help = "orthogonalized momentum, for matrices";
  static constexpr std::array options{
      option::lr(1e-3),
      option::decoupled_decay(0.1),
      option::momentum(0.95, kBelowOne),
      option::nesterov(1),
      Option{"ns_a", 3.4445, kCoefficient, "linear coefficient of the Newton-Schulz iteration"},
      Option{"ns_b", -4.775, kCoefficient, "its cubic coefficient"},
      Option{"ns_c", 2.0315, kCoefficient, "its quintic coefficient"},
      Option{"eps", 1e-7, kPositive, "floor of the norm that the momentum is divided by"},
      Option{"ns_steps", 5, {.min = 1, .max = 99, .integer = true}, "Newton-Schulz iterations"},
      Option{"adjust_lr_fn", 0, kSwitch, "scale lr by shape: 0 original, 1 match_rms_adamw"}};
  static constexpr std::array slots{Slot{.name = "momentum_buffer"}};
  using Scheme = schemes::Matrix;

  template <class V>
  struct Scalars {
    V rate, of_gradient, step_size;
  };

  static Scheme::Parameters parameters(const Step<Muon> &step) {
    return {
        .iteration = {step["ns_a"], step["ns_b"], step["ns_c"], static_cast<int>(step["ns_steps"])},
        .least_norm = step["eps"]};
  }

  static Scalars<double> prepare(Step<Muon> &step) {
    step.decouple_decay();
    const double rate = 1 - step["momentum"];
    const double inputs = step.size / step.outputs;
    const double scale = step["adjust_lr_fn"] == 0
                             ? std::sqrt(std::max(1.0, step.outputs / inputs))
                             : 0.2 * std::sqrt(std::max(step.outputs, inputs));
    return {rate, step["nesterov"] != 0 ? rate : 0, step["lr"] * scale};
  }

  template <class V>
  static Terms<V> terms(const Scalars<V> &k, Element<V, 1> &e) {
    return {blend(blend(e.state[0], e.g, k.rate), e.g, k.of_gradient), V(0)};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[buffer] = e.state;
    buffer = blend(buffer, e.g, k.rate);
    return {k.step_size, e.input};
  }
};

}  // namespace optstep::rules
