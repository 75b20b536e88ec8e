// Adam (Kingma and Ba, 2015), with AMSGrad (Reddi, Kale and Kumar, 2018) as an option.
#pragma once

#include "rules/rule.hpp"

namespace optstep::rules {

inline constexpr Slot kFirstMoment{.name = "exp_avg"};
inline constexpr Slot kSecondMoment{.name = "exp_avg_sq", .nonnegative = true};

struct Adam : Rule<Adam> {
  static constexpr const char *name = "adam";
  static constexpr const char *help = "bias-corrected first and second moments";
  static constexpr std::array options{
      option::lr(1e-3),
      option::weight_decay(0),
      option::beta1(),
      option::beta2(),
      option::eps(1e-8),
      Option{"amsgrad", 0, kSwitch, "scale by the largest second moment so far",
             Access::creation_only},
      Option{"beta1_decay", 1, kUpToOne, "multiplies beta1 after each step"}};
  static constexpr std::array slots{
      kFirstMoment, kSecondMoment,
      Slot{.name = "max_exp_avg_sq", .min_bits = 16, .nonnegative = true, .with = "amsgrad"}};
  static constexpr bool takes_sparse_rows = true;
  static constexpr bool is_hot = true;

  template <class V>
  struct Scalars {
    V rate1, rate2, step_size, eps;
  };

  static Scalars<double> prepare(Step<Adam> &step) {
    const double lambda = step["beta1_decay"];
    const double beta1 = step["beta1"] * (lambda == 1 ? 1 : power(lambda, step.t - 1));
    // The second correction moves out of the root, into step_size and eps.
    const double root = std::sqrt(bias_correction(step["beta2"], step.t));
    return {.rate1 = 1 - beta1,
            .rate2 = 1 - step["beta2"],
            .step_size = step["lr"] * root / bias_correction(step["beta1"], step.t),
            .eps = step["eps"] * root};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 3> &e) {
    auto &[m, s, s_max] = e.state;
    m = blend(m, e.g, k.rate1);
    V scale = s = blend_square(s, e.g, k.rate2);
    if (e.has(s_max)) [[unlikely]]
      scale = s_max = max(s_max, s);
    return {k.step_size, m / (sqrt(scale) + k.eps)};
  }
};

}  // namespace optstep::rules
