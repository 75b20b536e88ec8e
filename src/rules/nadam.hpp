// Adam with Nesterov momentum (Dozat, 2016).
#pragma once

#include "platform/real_power.hpp"
#include "rules/adam.hpp"

namespace optstep::rules {

struct NAdam : Rule<NAdam> {
  static constexpr const char *name = "nadam";
  static constexpr const char *help = "Adam with Nesterov momentum";
  static constexpr std::array options{
      option::lr(2e-3),
      option::weight_decay(0),
      option::beta1(),
      option::beta2(),
      option::eps(1e-8),
      Option{"momentum_decay", 4e-3, kNonNegative, "how fast the momentum rises to beta1"},
      option::decouple("decoupled_weight_decay", 0),
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{kFirstMoment, kSecondMoment};
  static constexpr std::array numbers{
      Number{.name = "mu_product", .initial = 1, .range = kUpToOne}};

  template <class V>
  struct Scalars {
    V rate1, rate2, of_gradient, of_moment, eps;
  };

  static Scalars<double> prepare(Step<NAdam> &step) {
    if (step["decoupled_weight_decay"] != 0) step.decouple_decay();
    const auto mu_at = [&](double t) {
      return step["beta1"] * (1 - 0.5 * real_power(0.96, t * step["momentum_decay"]));
    };
    const double mu = mu_at(step.count());
    const double mu_next = mu_at(step.count() + 1);
    const double product = step.numbers[0] *= mu;
    const double root = std::sqrt(bias_correction(step["beta2"], step.t));
    return {.rate1 = 1 - step["beta1"],
            .rate2 = 1 - step["beta2"],
            .of_gradient = step["lr"] * root * (1 - mu) / (1 - product),
            .of_moment = step["lr"] * root * mu_next / (1 - product * mu_next),
            .eps = step["eps"] * root};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    auto &[m, s] = e.state;
    m = blend(m, e.g, k.rate1);
    s = blend_square(s, e.g, k.rate2);
    return {V(1), fma(k.of_moment, m, k.of_gradient * e.g) / (sqrt(s) + k.eps)};
  }
};

}  // namespace optstep::rules
