// Adafactor (Shazeer and Stern, 2018) as torch.optim has it.
#pragma once

#include <algorithm>

#include "platform/real_power.hpp"
#include "rules/rule.hpp"
#include "schemes/factored.hpp"

namespace optstep::rules {

struct Adafactor : Rule<Adafactor> {
  static constexpr const char *name = "adafactor";
  static constexpr const char *help = "second moments kept as row and column means";
  static constexpr std::array options{
      Option{"lr", 1e-2, kNonNegative, "the largest relative step", Access::schedulable},
      option::decoupled_decay(0),
      Option{"beta2_decay", -0.8, {.min = -kLarge, .max = 0}, "beta2 is 1 - t^beta2_decay"},
      Option{"eps1",
             0,
             {.min = 1e-16, .max = kLarge, .or_zero = true, .min_f64 = 1e-150},
             "floor of the denominator; 0 for the arithmetic's epsilon"},
      Option{"eps2", 1e-3, kPositiveOrZero, "floor of the RMS of p that scales the step"},
      Option{"d", 1, {.min = 1, .max = kLarge}, "the RMS above which a step is clipped"},
      option::cautious_decay()};
  static constexpr std::array slots{
      Slot{.name = "variance", .nonnegative = true, .rank = Slot::Rank::vector},
      Slot{.name = "row_var",
           .min_bits = 32,
           .nonnegative = true,
           .rank = Slot::Rank::matrix,
           .shape = Slot::Shape::rows},
      Slot{.name = "col_var",
           .min_bits = 32,
           .nonnegative = true,
           .rank = Slot::Rank::matrix,
           .shape = Slot::Shape::columns}};
  using Scheme = schemes::Factored;

  template <class V>
  struct Scalars {
    V rate, eps1, step_size;
  };

  static Scheme::Parameters parameters(const Step<Adafactor> &step) {
    return {.rate = real_power(step.count(), step["beta2_decay"]),
            .floor = step["eps1"] == 0 ? step.epsilon : step["eps1"],
            .row_slot = 1,
            .column_slot = 2};
  }

  static Scalars<double> prepare(Step<Adafactor> &step) {
    step.decouple_decay();
    const double update_rms = std::sqrt(step.sums[0] / step.size);
    const double weight_rms = std::sqrt(step.sums[1] / step.size);
    const double relative = std::min(step["lr"], 1 / std::sqrt(step.count()));
    const Scheme::Parameters means = parameters(step);
    return {.rate = means.rate,
            .eps1 = means.floor,
            .step_size = relative * std::max(step["eps2"], weight_rms) /
                         std::max(1.0, update_rms / step["d"])};
  }

  template <class V>
  static Terms<V> terms(const Scalars<V> &k, Element<V, 3> &e) {
    V &variance = e.state[0];
    variance = e.has(variance) ? blend_square(variance, e.g, k.rate) : e.input;
    return {e.g / sqrt(max(k.eps1 * k.eps1, variance)), e.p};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 3> &e) {
    return {k.step_size, terms(k, e)[0]};
  }
};

}  // namespace optstep::rules
