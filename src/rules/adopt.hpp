// ADOPT (Taniguchi et al., 2024) as optax has it.
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct Adopt : Rule<Adopt> {
  static constexpr const char *name = "adopt";
  static constexpr const char *help = "momentum of the gradient over its earlier second moment";
  static constexpr std::array options{
      option::lr(1e-3),
      option::weight_decay(0),
      option::beta1(),
      option::beta2(0.9999),
      Option{"eps", 1e-6, kEpsOutsideRoot, "floor of the denominator"},
      option::nesterov(0),
      Option{"use_clipping", 1, kSwitch, "limit the scaled gradient to (t - 1)^(1/4)"},
      option::decouple("decoupled_weight_decay", 0),
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{kFirstMoment, kSecondMoment};

  template <class V>
  struct Scalars {
    V lr, rate1, rate2, lookahead, eps, limit;
  };

  static Scalars<double> prepare(Step<Adopt> &step) {
    if (step["decoupled_weight_decay"] != 0) step.decouple_decay();
    if (step.t == 1) {
      // The first step only measures the gradient.
      step.decay.shrink = 0;
      return {.lr = 0, .rate1 = 0, .rate2 = 1, .lookahead = 0, .eps = 1, .limit = 0};
    }
    const double rate1 = 1 - step["beta1"];
    return {
        .lr = step["lr"],
        .rate1 = rate1,
        .rate2 = 1 - step["beta2"],
        .lookahead = step["nesterov"] != 0 ? rate1 : 0,
        .eps = step["eps"],
        .limit = step["use_clipping"] != 0 ? std::sqrt(std::sqrt(step.count() - 1)) : kInfinity};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[m, s] = e.state;
    const V scaled = Box<V>{-k.limit, k.limit}.clamp(e.g / max(k.eps, sqrt(s)));
    s = blend_square(s, e.g, k.rate2);
    m = blend(m, scaled, k.rate1);
    return {k.lr, blend(m, scaled, k.lookahead)};
  }
};

}  // namespace optstep::rules
