// The options of a handle as a whole.
#pragma once

#include <array>
#include <limits>
#include <span>

#include "model/options.hpp"

namespace optstep {

class Settings {
 public:
  static constexpr Range kScale{.min = 1 / kLarge, .max = kLarge};
  static constexpr Range kMeasured{.min = 0, .max = std::numeric_limits<double>::infinity()};
  static constexpr std::array options{
      Option{"threads",
             0,
             {.min = 0, .max = 1024, .integer = true},
             "the most threads in a step; 0 leaves it to OpenMP",
             Access::settable,
             Saved::never},
      Option{"check_finite", 1, kSwitch, "read the gradient first and refuse NaN and Inf",
             Access::settable, Saved::never},
      Option{"clip_norm", 0, kPositiveOrZero, "the most that the gradient's norm may be; 0 is off"},
      Option{"clip_value", 0, kPositiveOrZero, "the most that any |g| may be; 0 is off"},
      Option{"ema_decay", 0, kBelowOne, "decay of a moving average of the weights; 0 is off"},
      Option{"swa", 0, kSwitch, "keep the equal-weight average of the weights",
             Access::creation_only},
      Option{"average_start", 0, kCount, "steps taken before averaging begins"},
      Option{"accumulate", 0, kSwitch, "keep room to accumulate gradients", Access::creation_only,
             Saved::never},
      Option{"loss_scale", 1, kScale, "what the loss was multiplied by; 65536 at first if dynamic"},
      Option{"dynamic_loss_scale", 0, kSwitch, "skip steps that overflow, and adapt loss_scale",
             Access::creation_only},
      Option{"loss_scale_growth", 2, kAboveOne, "multiplies a dynamic scale after a good interval"},
      Option{"loss_scale_backoff", 0.5, kInsideUnit, "multiplies a dynamic scale on overflow"},
      Option{"loss_scale_interval",
             2000,
             {.min = 1, .max = kMaxCount, .integer = true},
             "steps without overflow after which a dynamic scale grows"},
      Option{"external_state", 0, kSwitch, "leave the state in the caller's memory",
             Access::creation_only, Saved::never},
      Option{"loss_scale_good_steps", 0, kCount, "steps so far of a dynamic scale's interval"},
      Option{"seed", 0, kCount, "seed of stochastic rounding"},
      Option{"loss", 0, kAnyNumber, "the loss at the parameters, set before each step of a search",
             Access::settable, Saved::never},
      Option{"step", 0, kCount, "steps taken", Access::read_only, Saved::never},
      Option{"grad_norm", 0, kMeasured,
             "the last gradient's norm before clipping; NaN if unmeasured", Access::read_only,
             Saved::never},
      Option{"skipped", 0, kSwitch, "whether an overflow skipped the last step", Access::read_only,
             Saved::never},
      Option{"converged", 0, kSwitch, "whether the rule can make no more progress",
             Access::read_only, Saved::never},
      Option{"state_bytes", 0, kCount, "bytes of state", Access::read_only, Saved::never}};
  using Name = OptionName<Settings>;

  explicit Settings(std::span<const Choice> choices);

  double operator[](Name name) const { return values_[name.index]; }
  [[nodiscard]] const OptionValues &values() const { return values_; }
  void set(std::size_t option, double value);

  // Whether tensors have an average. That is settled at creation, though ema_decay may go to 0.
  [[nodiscard]] bool averages() const { return averages_; }
  // For settings that are yet to be given state.
  void reserve_average() { averages_ = true; }

  [[nodiscard]] bool clips() const {
    return (*this)["clip_norm"] != 0 || (*this)["clip_value"] != 0;
  }
  // Whether a step reads the gradient before it updates.
  [[nodiscard]] bool measures() const {
    return (*this)["check_finite"] != 0 || (*this)["clip_norm"] != 0 ||
           (*this)["dynamic_loss_scale"] != 0;
  }
  // An option in force that alters the gradient or the weights to evaluate, or null.
  [[nodiscard]] const char *option_for_noisy_gradients() const;

 private:
  void check_has_effect(std::size_t option, double value) const;

  OptionValues values_;
  bool averages_;
};

}  // namespace optstep
