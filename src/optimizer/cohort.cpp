#include "optimizer/cohort.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <limits>

namespace optstep {
namespace {

Coefficients<float> narrowed(const Coefficients<double> &wide) {
  constexpr std::size_t kCount = sizeof wide / sizeof(double);
  const auto doubles = std::bit_cast<std::array<double, kCount>>(wide);
  std::array<float, kCount> floats;
  // Saturating, since Inf times a zero gradient would be NaN.
  for (std::size_t i = 0; i < kCount; ++i)
    floats[i] = std::min(static_cast<float>(doubles[i]), FLT_MAX);
  return std::bit_cast<Coefficients<float>>(floats);
}

}  // namespace

Decision::Decision(const Settings &settings, std::uint64_t taken, const Reading *reading,
                   double unscale)
    : seed(static_cast<std::int64_t>(settings["seed"])),
      scale(unscale),
      limit(settings["clip_value"] == 0 ? std::numeric_limits<double>::infinity()
                                        : settings["clip_value"]),
      is_averaging(settings.averages() && static_cast<double>(taken) >= settings["average_start"]),
      ema_rate(settings["swa"] != 0 ? 0 : 1 - settings["ema_decay"]) {
  const double clip_norm = settings["clip_norm"];
  if (clip_norm == 0 || reading == nullptr) return;
  const double ratio = reading->over_norm(clip_norm);
  if (ratio >= unscale) return;
  if (ratio < FLT_MIN) rescale = 0x1p-100;
  scale = rescale == 1 ? ratio : reading->over_norm(clip_norm / rescale);
}

void Cohort::prepare(const std::array<double, 2> &sums, const Tensor *tensor) {
  const RuleInfo &rule = group->rule();
  StepFacts facts{.values = values,
                  .t = static_cast<std::uint64_t>(static_cast<std::int64_t>(before.step)) + 1,
                  .memory = before.memory,
                  .sums = sums};
  if (tensor != nullptr) {
    facts.size = static_cast<double>(tensor->size);
    facts.outputs = static_cast<double>(tensor->outputs);
    facts.epsilon = tensor->param_format == Format::f64 ? DBL_EPSILON : FLT_EPSILON;
  }
  Coefficients<double> &k = launch.f64;
  k.rule = {};
  rule.prepare(facts, k.rule);
  after = {.step = before.step + 1,
           .average_count = decision->is_averaging ? before.average_count + 1 : 0,
           .memory = facts.memory};

  k.scale = (*group)["maximize"] != 0 ? -decision->scale : decision->scale;
  k.rescale = decision->rescale;
  k.limit = decision->limit;
  k.coupled = facts.decay.coupled;
  k.shrink = facts.decay.shrink;
  k.average_rate = 1;
  if (decision->is_averaging) {
    k.average_rate = decision->ema_rate != 0 ? decision->ema_rate : 1 / after.average_count;
  }
  k.average_keep = k.average_rate == 1 ? 0 : 1;
  k.lookback = rule.lookback == nullptr ? 0 : rule.lookback(after.memory);
  launch.f32 = narrowed(k);
  launch.adjusts_gradient = k.scale != 1 || k.rescale != 1 || k.limit <= DBL_MAX || k.coupled != 0;
}

}  // namespace optstep
