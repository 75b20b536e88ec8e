// Stochastic gradient descent as torch.optim has it, with lr outside the momentum buffer.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

struct Sgd : Rule<Sgd> {
  static constexpr const char *name = "sgd";
  static constexpr const char *help = "gradient descent, with optional momentum";
  static constexpr std::array options{
      option::lr(1e-3),
      option::weight_decay(0),
      option::momentum(0),
      Option{"dampening", 0, kUpToOne, "share of g left out of the momentum buffer"},
      option::nesterov(0),
      option::cautious()};
  static constexpr std::array slots{
      Slot{.name = "momentum_buffer", .with = "momentum", .may_start_late = true}};
  static constexpr NarrowLoops narrow_loops = NarrowLoops::bf16_weights;
  static constexpr std::array<Features, 3> fast_paths{0, kOtherSlots, kCouples | kOtherSlots};

  static const char *contradiction(const Step<Sgd> &step) {
    if (step["cautious"] != 0 && step["momentum"] == 0) return "cautious needs momentum above 0";
    const bool damped = step["dampening"] != 0;
    if (step["nesterov"] != 0 && (step["momentum"] == 0 || damped)) {
      return "nesterov needs momentum above 0 and dampening 0";
    }
    return damped && step["momentum"] == 0 ? "dampening needs momentum above 0" : nullptr;
  }

  template <class V>
  struct Scalars {
    V lr, momentum, gain, of_gradient, of_buffer;
  };

  static Scalars<double> prepare(Step<Sgd> &step) {
    const double momentum = step["momentum"];
    const bool nesterov = step["nesterov"] != 0;
    return {.lr = step["lr"],
            .momentum = momentum,
            .gain = step.t == 1 || momentum == 0 ? 1 : 1 - step["dampening"],
            .of_gradient = nesterov ? 1.0 : 0.0,
            .of_buffer = nesterov ? momentum : 1};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 1> &e) {
    auto &[buffer] = e.state;
    V direction = e.g;
    if (e.has(buffer)) {
      buffer = fma(k.momentum, buffer, k.gain * e.g);
      direction = fma(k.of_buffer, buffer, k.of_gradient * e.g);
    }
    return {k.lr, direction};
  }
};

}  // namespace optstep::rules
