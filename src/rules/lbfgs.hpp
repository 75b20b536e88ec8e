// Limited-memory BFGS (Nocedal, 1980). It has no formula for one element: its scheme does it all.
#pragma once

#include "rules/rule.hpp"
#include "schemes/history.hpp"

namespace optstep::rules {

// A slot's `repeat`: the option history_size, or its square.
template <class R, bool Squared = false>
std::size_t history_size(const OptionValues &values, const Matrices & /*matrices*/) {
  const auto size = static_cast<std::size_t>(values[OptionName<R>("history_size").index]);
  return Squared ? size * size : size;
}

struct Lbfgs : Rule<Lbfgs> {
  using Scheme = schemes::History;

  static constexpr const char *name = "lbfgs";
  static constexpr const char *help =
      "quasi-Newton descent with a line search, for exact gradients";
  static constexpr std::array options{
      Option{"lr", 1, kNonNegative, "the step along each direction, or the first that is tried",
             Access::schedulable},
      Option{"weight_decay", 0, kNonNegative, "adds weight_decay / 2 * norm(p)^2 to the loss",
             Access::creation_only},
      Option{"history_size",
             10,
             {.min = 1, .max = 1000, .integer = true},
             "past steps that shape the direction",
             Access::creation_only},
      Option{"line_search", 1, kSwitch, "search each line for a strong Wolfe point; needs loss",
             Access::creation_only},
      Option{"tolerance_grad", 0, kNonNegative, "converged once no |g| is above this"},
      Option{"tolerance_change", 0, kNonNegative, "converged once -g . d is not above this"}};
  static constexpr std::array slots{
      Slot{.name = "accepted", .min_bits = 32, .copies_weights = true, .with = "line_search"},
      Slot{.name = "prev_grad", .min_bits = 32},
      Slot{.name = "d", .min_bits = 32},
      Slot{.name = "s", .min_bits = 32, .repeat = history_size<Lbfgs>},
      Slot{.name = "y", .min_bits = 32, .repeat = history_size<Lbfgs>},
      Slot{.name = "sy",
           .min_bits = 32,
           .shape = Slot::Shape::single,
           .repeat = history_size<Lbfgs, true>,
           .owner = Owner::group},
      Slot{.name = "yy",
           .min_bits = 32,
           .shape = Slot::Shape::single,
           .repeat = history_size<Lbfgs, true>,
           .owner = Owner::group}};
  static constexpr auto numbers = Scheme::kNumbers;
  static constexpr bool has_history = true;
  static constexpr bool needs_exact_gradients = true;

  static Scheme::Parameters parameters(const Step<Lbfgs> &step) {
    return {.lr = step["lr"],
            .weight_decay = step["weight_decay"],
            .capacity = static_cast<std::size_t>(step["history_size"]),
            .searches = step["line_search"] != 0,
            .tolerance_grad = step["tolerance_grad"],
            .tolerance_change = step["tolerance_change"]};
  }

  template <class V>
  struct Scalars {
    V unused;
  };
  static Scalars<double> prepare(Step<Lbfgs> & /*step*/) { return {}; }

  // In a search, p is a point on trial.
  static double lookback(const double * /*numbers*/) { return 0; }
  template <class V>
  static V evaluate(V /*lookback*/, const Element<V, slots.size()> &e) {
    const V &accepted = e.state[Scheme::kAccepted];
    return e.has(accepted) ? accepted : e.p;
  }
};

}  // namespace optstep::rules
