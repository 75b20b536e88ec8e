// What the Schedule-Free rules (Defazio et al., 2024) share. z is the base optimizer's iterate and
// x its weighted average; p holds y = (1 - beta) z + beta x, from which x is recovered.
#pragma once

#include <algorithm>

#include "platform/real_power.hpp"
#include "rules/rule.hpp"

namespace optstep::rules {

template <class R>
struct ScheduleFree : Rule<R> {
  // x has the rounding error of p, divided by beta.
  static constexpr Range kBeta{.min = 1e-3, .max = 1, .below_max = true, .min_f64 = 1e-12};
  static constexpr Option kWarmup{"warmup_steps", 0, kCount, "steps over which lr rises"};
  static constexpr Option kStepPower{
      "r", 0, {.min = -8, .max = 8}, "power of t in the weights of the average"};
  static constexpr Option kLrPower{
      "weight_lr_power", 2, {.min = 0, .max = 8}, "power of lr in the weights of the average"};
  static constexpr Slot kIterate{.name = "z", .min_bits = 32, .copies_weights = true};
  static constexpr std::array numbers{
      Number{.name = "last_beta", .initial = 1, .range = {.min = 0, .max = 1, .above_min = true}},
      Number{"lr_max"}, Number{"weight_sum"}};

  // Each rounding of p stays in x, which forgets ever more slowly.
  static constexpr bool needs_master_weights = true;

  struct Rates {
    double of_z, of_y, towards_z, of_clamp;
  };

  // A last_beta that was written or loaded may be any positive number.
  static double divisor(double last_beta) { return std::max(last_beta, kBeta.min_f64); }

  static Rates advance(Step<R> &step, double beta) {
    auto &[last_beta, lr_max, weight_sum] = step.numbers;
    const double warmup = step["warmup_steps"];
    const double lr = step["lr"] * (step.count() < warmup ? step.count() / warmup : 1);
    lr_max = std::max(lr_max, lr);
    const double weight =
        real_power(step.count(), step["r"]) * real_power(lr_max, step["weight_lr_power"]);
    weight_sum += weight;
    const double share = weight_sum == 0 ? 0 : weight / weight_sum;
    // y - z was last_beta (x - z). x - z shrinks by the share, and beta times it is the new y - z.
    const double towards_z = share + (1 - share) * (1 - beta / divisor(last_beta));
    last_beta = beta;

    const double follows_z = 1 - beta * (1 - share);
    return {.of_z = lr,
            .of_y = lr * follows_z,
            .towards_z = towards_z,
            .of_clamp = follows_z - beta * std::sqrt(share)};
  }

  template <class V, std::size_t N>
  static void descend(const auto &k, V direction, Element<V, N> &e) {
    V &y = e.p;
    V &z = e.state[0];
    y = y + fnma(k.of_y, direction, fma(k.towards_z, z - y, e.dither.offset(y)));
    z = fnma(k.of_z, direction, z);
  }

  // The average of a clamped z would only tend to a bound. So x also takes sqrt(share) of the step
  // that z loses here: enough to arrive, and yet fading, so that noise still averages out.
  template <class V, std::size_t N>
  static void confine(const auto &k, const Box<V> &box, Element<V, N> &e) {
    V &z = e.state[0];
    const V inside = box.clamp(z);
    e.p = fma(k.of_clamp, inside - z, e.p);
    z = inside;
  }

  static double lookback(const double *kept) { return 1 - 1 / divisor(kept[0]); }

  template <class V, std::size_t N>
  static V evaluate(V lookback, const Element<V, N> &e) {
    return fma(lookback, e.state[0] - e.p, e.p);
  }
};

}  // namespace optstep::rules
