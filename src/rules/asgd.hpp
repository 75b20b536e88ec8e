// Averaged SGD (Polyak and Juditsky, 1992) as torch.optim has it.
#pragma once

#include <algorithm>

#include "rules/rule.hpp"

namespace optstep::rules {

struct Asgd : Rule<Asgd> {
  static constexpr const char *name = "asgd";
  static constexpr const char *help = "SGD with a decaying rate, averaged in the state ax";
  static constexpr std::array options{
      option::lr(1e-2), option::weight_decay(0),
      Option{"lambd", 1e-4, kNonNegative, "decay of the rate and of p"},
      Option{"alpha", 0.75, kNonNegative, "power of the rate's decay"},
      Option{"t0", 1e6, kNonNegative, "the step at which averaging starts"}};
  static constexpr std::array slots{Slot{.name = "ax", .min_bits = 32, .copies_weights = true}};
  static constexpr std::array numbers{Number{.name = "eta", .starts_at = "lr"},
                                      Number{.name = "mu", .initial = 1, .range = kUpToOne}};

  template <class V>
  struct Scalars {
    V eta, mu;
  };

  // Each step uses the rates that the one before it left.
  static Scalars<double> prepare(Step<Asgd> &step) {
    const double lr = step["lr"];
    const Scalars<double> k{step.t == 1 ? lr : step.numbers[0], step.numbers[1]};
    step.decay.shrink = step["lambd"] * k.eta;
    step.numbers[0] = lr / std::pow(1 + step["lambd"] * lr * step.count(), step["alpha"]);
    step.numbers[1] = 1 / std::max(1.0, step.count() - step["t0"]);
    return k;
  }

  template <class V>
  static void update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[average] = e.state;
    e.p = fnma(k.eta, e.g, e.p);
    average = blend(average, e.p, k.mu);
  }
};

}  // namespace optstep::rules
