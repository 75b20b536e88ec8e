// Averaged SGD (Polyak and Juditsky, 1992) as torch.optim has it.
#pragma once

#include <algorithm>

#include "platform/real_power.hpp"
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

  static constexpr std::array<Features, 1> fast_paths{kShrinks | kDithers};

  template <class V>
  struct Scalars {
    V eta, mu, keep;  // keep is 0 while the average is a plain copy, and otherwise 1
  };

  // Each step uses the rates that the one before it left.
  static Scalars<double> prepare(Step<Asgd> &step) {
    const double lr = step["lr"];
    const double mu = step.numbers[1];
    const Scalars<double> k{step.t == 1 ? lr : step.numbers[0], mu, mu == 1 ? 0.0 : 1.0};
    step.decay.shrink = step["lambd"] * k.eta;
    step.numbers[0] = lr / real_power(1 + step["lambd"] * lr * step.count(), step["alpha"]);
    step.numbers[1] = 1 / std::max(1.0, step.count() - step["t0"]);
    return k;
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    return {k.eta, e.g};
  }

  template <class V>
  static void follow(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[average] = e.state;
    const V kept = k.keep * average;
    average = e.dither.add(kept, k.mu, e.p - kept);
  }
};

}  // namespace optstep::rules
