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
      Option{"beta1_decay", 1, kUpToOne, "multiplies beta1 after each step"},
      option::decouple("decoupled_weight_decay", 0),
      Option{"eps_before_correction", 0, kSwitch,
             "add eps before the bias correction, as torch's SparseAdam does"},
      option::cautious(),
      option::cautious_decay()};
  static constexpr std::array slots{
      kFirstMoment, Slot{.name = "exp_avg_sq", .nonnegative = true, .without = "amsgrad"},
      // A maximum would keep the peaks of its rounding noise.
      Slot{.name = "exp_avg_sq", .min_bits = 32, .nonnegative = true, .with = "amsgrad"},
      Slot{.name = "max_exp_avg_sq", .min_bits = 16, .nonnegative = true, .with = "amsgrad"}};
  static constexpr NarrowLoops narrow_loops = NarrowLoops::all_common;
  static constexpr std::array<Features, 8> fast_paths{kShrinks,
                                                      0,
                                                      kShrinks | kDithers,
                                                      kScales,
                                                      kScales | kShrinks,
                                                      kScales | kShrinks | kDithers,
                                                      kScales | kShrinks | kAverages,
                                                      kShrinks | kOtherSlots};

  template <class V>
  struct Scalars {
    V rate1, rate2, step_size, eps;
  };

  static Scalars<double> prepare(Step<Adam> &step) {
    if (step["decoupled_weight_decay"] != 0) step.decouple_decay();
    const double lambda = step["beta1_decay"];
    const double beta1 = step["beta1"] * (lambda == 1 ? 1 : power(lambda, step.t - 1));
    // The second correction moves out of the root, into step_size and eps.
    const double root = std::sqrt(bias_correction(step["beta2"], step.t));
    return {.rate1 = 1 - beta1,
            .rate2 = 1 - step["beta2"],
            .step_size = step["lr"] * root / bias_correction(step["beta1"], step.t),
            .eps = step["eps"] * (step["eps_before_correction"] != 0 ? 1 : root)};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 4> &e) {
    auto &[m, s, s_wide, s_max] = e.state;
    m = blend(m, e.g, k.rate1);
    V scale;
    if (e.has(s)) [[likely]] {
      scale = s = blend_square(s, e.g, k.rate2);
    } else {
      s_wide = blend_square(s_wide, e.g, k.rate2);
      scale = s_max = max(s_max, s_wide);
    }
    return {k.step_size, m / (sqrt(scale) + k.eps)};
  }
};

}  // namespace optstep::rules
