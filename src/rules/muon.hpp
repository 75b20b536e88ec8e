// Muon (Jordan et al., 2024) as torch.optim has it.
#pragma once

#include <algorithm>

#include "rules/rule.hpp"
#include "schemes/orthogonalized.hpp"

namespace optstep::rules {

// `more` follow the options that Muon and its variants share.
template <class... More>
constexpr auto muon_options(double lr, double weight_decay, More... more) {
  constexpr Range kCoefficient{.min = -100, .max = 100};
  return std::array{
      option::lr(lr),
      option::decoupled_decay(weight_decay),
      option::momentum(0.95, kBelowOne),
      option::nesterov(1),
      Option{"ns_a", 3.4445, kCoefficient, "linear coefficient of the Newton-Schulz iteration"},
      Option{"ns_b", -4.775, kCoefficient, "its cubic coefficient"},
      Option{"ns_c", 2.0315, kCoefficient, "its quintic coefficient"},
      Option{"eps", 1e-7, kPositive, "floor of the norm that the momentum is divided by"},
      Option{"ns_steps", 5, {.min = 1, .max = 99, .integer = true}, "Newton-Schulz iterations"},
      Option{"adjust_lr_fn",
             0,
             {.min = 0, .max = 2, .integer = true},
             "scale lr by shape: 0 original, 1 match_rms_adamw, 2 spectral_unclamped"},
      Option{"ns_bits",
             16,
             {.min = 16, .max = 32, .integer = true, .power_of_two = true},
             "16 rounds the factors of each product to bf16, unless the tensor is float64"},
      Option{"polar_express", 0, kSwitch, "use Polar Express in place of ns_a, ns_b and ns_c"},
      option::stack_dims(),
      option::outputs_last(),
      option::cautious(),
      option::cautious_decay(),
      more...};
}

struct Muon : Rule<Muon> {
  static constexpr const char *name = "muon";
  static constexpr const char *help = "orthogonalized momentum, for matrices";
  static constexpr std::array options = muon_options(1e-3, 0.1);
  static constexpr std::array slots{Slot{.name = "momentum_buffer"}};
  using Scheme = schemes::Orthogonalized;
  static constexpr std::array<Features, 1> fast_paths{kShrinks};

  template <class V>
  struct Scalars {
    V rate, of_gradient, step_size;
  };

  static const char *contradiction(const Step<Muon> &step) {
    const auto is_given = [&](OptionName<Muon> option) {
      return step[option] != options[option.index].initial;
    };
    return step["polar_express"] != 0 && (is_given("ns_a") || is_given("ns_b") || is_given("ns_c"))
               ? "polar_express has coefficients of its own, so ns_a, ns_b and ns_c have no effect"
               : nullptr;
  }

  static Scheme::Parameters parameters(const Step<Muon> &step) {
    return {
        .reading = {static_cast<int>(step["stack_dims"]), static_cast<int>(step["outputs_last"])},
        .iteration = {.quintic = {step["ns_a"], step["ns_b"], step["ns_c"]},
                      .steps = static_cast<int>(step["ns_steps"]),
                      .in_bf16 = step["ns_bits"] == 16,
                      .is_polar_express = step["polar_express"] != 0},
        .least_norm = step["eps"]};
  }

  static double shape_scale(double adjust_lr_fn, double outputs, double inputs) {
    if (adjust_lr_fn == 1) return 0.2 * std::sqrt(std::max(outputs, inputs));
    return std::sqrt(adjust_lr_fn == 0 ? std::max(1.0, outputs / inputs) : outputs / inputs);
  }

  static Scalars<double> prepare(Step<Muon> &step) {
    step.decouple_decay();
    const double rate = 1 - step["momentum"];
    const double scale = shape_scale(step["adjust_lr_fn"], step.outputs, step.size / step.outputs);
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
