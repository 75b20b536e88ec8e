// What holds for every tensor in a step that goes ahead.
#pragma once

#include <cfloat>
#include <cstdint>
#include <limits>

#include "model/settings.hpp"
#include "step/grad_stats.hpp"

namespace optstep {

struct Decision {
  // `stats` is null if the gradient was not measured.
  Decision(const Settings &settings, std::uint64_t taken, const GradStats *stats, double unscale)
      : seed(static_cast<std::int64_t>(settings["seed"])),
        scale(unscale),
        limit(settings["clip_value"] == 0 ? std::numeric_limits<double>::infinity()
                                          : settings["clip_value"]),
        has_averages(settings.averages()),
        is_averaging(has_averages && static_cast<double>(taken) >= settings["average_start"]),
        ema_rate(settings["swa"] != 0 ? 0 : 1 - settings["ema_decay"]) {
    const double clip_norm = settings["clip_norm"];
    if (clip_norm == 0 || stats == nullptr) return;
    const double ratio = stats->over_norm(clip_norm);
    if (ratio >= unscale) return;
    if (ratio < FLT_MIN) rescale = 0x1p-100;
    scale = rescale == 1 ? ratio : stats->over_norm(clip_norm / rescale);
  }

  // The steps in an average, once this one has joined `count` others.
  [[nodiscard]] double next_average_count(double count) const {
    return is_averaging ? count + 1 : 0;
  }
  // This step's share of an average of that many.
  [[nodiscard]] double average_rate(double next_count) const {
    if (!is_averaging) return 1;
    return ema_rate != 0 ? ema_rate : 1 / next_count;
  }

  std::uint64_t seed;
  double scale;  // these three are as Common has them
  double rescale = 1;
  double limit;
  bool has_averages;
  bool is_averaging;  // otherwise an average just follows the weights
  double ema_rate;    // 0 for the equal-weight average
};

}  // namespace optstep
