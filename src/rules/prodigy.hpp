// Prodigy (Mishchenko and Defazio, 2024): Adam with its step size d estimated as it goes.
#pragma once

#include <algorithm>

#include "rules/adam.hpp"
#include "schemes/group_sums.hpp"

namespace optstep::rules {

struct Prodigy : Rule<Prodigy> {
  static constexpr Range kEstimate{.min = DBL_MIN, .max = DBL_MAX};

  static constexpr const char *name = "prodigy";
  static constexpr const char *help = "Adam that finds its own learning rate";
  static constexpr std::array options{
      Option{"lr", 1, kNonNegative, "multiplies the estimated step size", Access::schedulable},
      option::weight_decay(0, "multiplies p by 1 - d * lr * weight_decay"),
      option::beta1(),
      option::beta2(),
      Option{"beta3", 0, kBelowOne, "decay of the estimate's sums; 0 for sqrt(beta2)"},
      option::eps(1e-8),
      option::decouple("decouple", 1),
      Option{"use_bias_correction", 0, kSwitch, "apply Adam's bias correction"},
      Option{"safeguard_warmup", 0, kSwitch, "leave lr out of the estimate's denominator"},
      Option{"d0", 1e-6, kPositive, "the first estimate", Access::creation_only},
      Option{"d_coef", 1, kPositive, "multiplies the estimate"},
      Option{"growth_rate", kInfinity, {.min = 1, .max = kInfinity}, "the most d grows in a step"},
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{
      kFirstMoment, kSecondMoment, Slot{.name = "s", .min_bits = 16},
      Slot{.name = "p0", .min_bits = 32, .copies_weights = true, .is_constant = true}};
  static constexpr std::array numbers{
      Number{.name = "k", .range = kCount, .owner = Owner::group},
      Number{.name = "d", .starts_at = "d0", .range = kEstimate, .owner = Owner::group},
      Number{.name = "d_max", .starts_at = "d0", .range = kEstimate, .owner = Owner::group},
      Number{.name = "d_numerator",
             .range = {.min = -DBL_MAX, .max = DBL_MAX},
             .owner = Owner::group}};
  using Scheme = schemes::GroupSums;

  static const char *contradiction(const Step<Prodigy> &step) {
    if (step["cautious_decay"] != 0 && step["decouple"] == 0)
      return "cautious_decay needs decouple";
    // The product is what stands outside the root.
    return step["d0"] * step["eps"] < 1e-19 ? "d0 * eps must be at least 1e-19" : nullptr;
  }

  template <class V>
  struct Scalars {
    V d, rate1, rate2, rate3, gain, step_size, eps;
  };

  static Scalars<double> prepare(Step<Prodigy> &step) {
    if (step["decouple"] != 0) step.decay = {};
    if (step["lr"] == 0) return {0, 0, 0, 0, 0, 0, 1};  // everything stands still
    auto &[k, d, d_max, numerator] = step.numbers;
    const auto t = static_cast<std::uint64_t>(k) + 1;
    const double beta3 = step["beta3"] == 0 ? std::sqrt(step["beta2"]) : step["beta3"];
    double dlr = d * step["lr"];
    if (step["use_bias_correction"] != 0) {
      dlr *= std::sqrt(bias_correction(step["beta2"], t)) / bias_correction(step["beta1"], t);
    }
    const double growth = d / step["d0"];
    const double gain = growth * (step["safeguard_warmup"] != 0 ? d : dlr);
    Scalars<double> scalars{d, 1 - step["beta1"], 1 - step["beta2"], 1 - beta3, gain, 0, 1};

    const auto [progress, denominator] = step.sums;
    if (denominator == 0) return scalars;  // no gradient yet to estimate from
    if (std::isfinite(progress)) numerator = beta3 * numerator + growth * dlr * progress;
    const double estimate = step["d_coef"] * numerator / denominator;
    if (d == step["d0"]) d = std::max(d, estimate);
    d_max = std::max(d_max, estimate);
    d = std::min(d_max, d * step["growth_rate"]);
    k += 1;
    if (step["decouple"] != 0) step.decay.shrink = dlr * step["weight_decay"];
    scalars.step_size = dlr;
    scalars.eps = d * step["eps"];
    return scalars;
  }

  template <class V>
  static Terms<V> terms(const Scalars<V> &k, Element<V, 4> &e) {
    auto &[m, v, s, p0] = e.state;
    s = fma(k.gain, e.g, decayed(s, k.rate3));
    return {e.g * (p0 - e.p), abs(s)};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 4> &e) {
    terms(k, e);
    auto &[m, v, s, p0] = e.state;
    m = blend(m, k.d * e.g, k.rate1);
    v = blend_square(v, k.d * e.g, k.rate2);
    return {k.step_size, m / (sqrt(v) + k.eps)};
  }
};

}  // namespace optstep::rules
