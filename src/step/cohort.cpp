#include "step/cohort.hpp"

#include <cfloat>
#include <functional>
#include <utility>

namespace optstep {

Cohort::Cohort(const Group &group, const OptionValues &in_force, const StateRef &group_state,
               const Decision &decision, const double *numbers, double *room)
    : group_(&group),
      values_(&in_force),
      decision_(&decision),
      group_numbers_(group_state.numbers + kFirstNumber),
      before_(room),
      count_(room_for(group.rule()) / 2) {
  double *after = before_ + count_;
  for (std::size_t i = 0; i < count_; ++i) before_[i] = after[i] = numbers[i];
  after[kStep] = numbers[kStep] + 1;
  after[kAverageCount] = decision.next_average_count(numbers[kAverageCount]);
  prepare(facts(), {.of_tensor = after + kFirstNumber}, coefficients);
}

StepFacts Cohort::facts(const Tensor &tensor) const {
  StepFacts all = facts();
  all.size = static_cast<double>(tensor.size);
  all.epsilon = tensor.param_format == Format::f64 ? DBL_EPSILON : FLT_EPSILON;
  return all;
}

void Cohort::advance_group(const StepFacts &facts) const {
  Coefficients unused;
  prepare(facts, {.of_group = group_numbers_}, unused);
}

void Cohort::prepare(const StepFacts &facts, NumbersAt after, Coefficients &out) const {
  const Decay decay =
      group_->rule().prepare(facts, {before_ + kFirstNumber, group_numbers_}, after, out);
  const double average_rate = decision_->average_rate(before_[count_ + kAverageCount]);
  const Common<double> k{.scale = (*group_)["maximize"] != 0 ? -decision_->scale : decision_->scale,
                         .rescale = decision_->rescale,
                         .limit = decision_->limit,
                         .coupled = decay.coupled,
                         .shrink = decay.shrink,
                         .average_rate = average_rate,
                         .lookback = out.f64.common.lookback};
  out.f64.common = k.as<double>(std::identity());
  out.f32.common = k.as<float>(narrowed);
  out.seed = decision_->seed;
  out.step = facts.t;
  out.features |= only_if(k.scale != 1, kScales) |
                  only_if(k.rescale != 1 || k.limit <= DBL_MAX, kClamps) |
                  only_if(k.coupled != 0, kCouples) | only_if(k.shrink != 0, kShrinks);
  if (decision_->has_averages)
    out.features |= kAverages | only_if(average_rate == 1, kRestartsAverage);
  if (group_->is_bounded()) [[unlikely]] {
    out.features |= kBounds;
    for (const Format format : kParamFormats) {
      out.boxes[std::to_underlying(format)] = rounded_inwards(group_->box(), format);
    }
  }
}

}  // namespace optstep
