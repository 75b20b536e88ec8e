// What the loss was multiplied by, and how a dynamic scale follows overflows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "model/settings.hpp"

namespace optstep {

struct LossScale {
  double value = 1;              // in force; the option is where it started
  std::uint64_t good_steps = 0;  // since a dynamic scale last changed

  void adapt(const Settings &settings, bool overflowed) noexcept {
    if (!overflowed && static_cast<double>(++good_steps) < settings["loss_scale_interval"]) return;
    const double factor =
        overflowed ? settings["loss_scale_backoff"] : settings["loss_scale_growth"];
    value = std::clamp(value * factor, Settings::kScale.min, Settings::kScale.max);
    good_steps = 0;
  }
};

}  // namespace optstep
