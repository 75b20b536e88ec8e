#include "step/cohort.hpp"

#include <cfloat>
#include <limits>

namespace optstep {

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
  rule.prepare(facts, launch);
  after = {.step = before.step + 1,
           .average_count = decision->is_averaging ? before.average_count + 1 : 0,
           .memory = facts.memory};

  const double lookback = rule.lookback == nullptr ? 0 : rule.lookback(facts.memory);
  double average_rate = 1;
  if (decision->is_averaging) {
    average_rate = decision->ema_rate != 0 ? decision->ema_rate : 1 / after.average_count;
  }
  const Common<double> k =
      launch.f64.common = {.scale = (*group)["maximize"] != 0 ? -decision->scale : decision->scale,
                           .rescale = decision->rescale,
                           .limit = decision->limit,
                           .coupled = facts.decay.coupled,
                           .shrink = facts.decay.shrink,
                           .average_rate = average_rate,
                           .average_keep = average_rate == 1 ? 0.0 : 1.0,
                           .lookback = lookback};
  launch.f32.common = k.as<float>(narrowed);
  launch.seed = decision->seed;
  launch.step = facts.t;
  launch.adjusts_gradient = k.scale != 1 || k.rescale != 1 || k.limit <= DBL_MAX || k.coupled != 0;
}

}  // namespace optstep
