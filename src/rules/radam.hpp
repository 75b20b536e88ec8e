// Rectified Adam (Liu et al., 2020), with torch.optim's threshold of 5.
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct RAdam : Rule<RAdam> {
  static constexpr const char *name = "radam";
  static constexpr const char *help = "Adam with the variance of its early steps rectified";
  static constexpr std::array options{
      option::lr(1e-3),   option::weight_decay(0), option::beta1(),
      option::beta2(),    option::eps(1e-8),       option::decouple("decoupled_weight_decay", 0),
      option::cautious(), option::cautious_decay()};
  static constexpr std::array slots{kFirstMoment, kSecondMoment};

  template <class V>
  struct Scalars {
    V rate1, rate2, step_size, adaptive, eps;
  };

  static Scalars<double> prepare(Step<RAdam> &step) {
    if (step["decoupled_weight_decay"] != 0) step.decouple_decay();
    const double rate1 = 1 - step["beta1"];
    const double rate2 = 1 - step["beta2"];
    const double lr = step["lr"] / bias_correction(step["beta1"], step.t);
    const double correction = bias_correction(step["beta2"], step.t);
    const double limit = 2 / rate2 - 1;
    const double rho = limit - 2 * step.count() * (1 - correction) / correction;
    // Too few samples for a second moment: the denominator is 1.
    if (rho <= 5) return {rate1, rate2, lr, 0, 1};
    const double rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho);
    return {rate1, rate2, lr * std::sqrt(rectifier * correction), 1, step["eps"]};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[m, s] = e.state;
    m = blend(m, e.g, k.rate1);
    s = blend_square(s, e.g, k.rate2);
    return {k.step_size, m / fma(k.adaptive, sqrt(s), k.eps)};
  }
};

}  // namespace optstep::rules
