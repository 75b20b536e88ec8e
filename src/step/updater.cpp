#include "step/updater.hpp"

#include "state/weights.hpp"
#include "step/scheme.hpp"

namespace optstep {

Updater::Updater(const Model &model) : groups_(model.groups().size()) {
  cohorts_.reserve(model.tensors().size());
  std::size_t room = 0;
  for (const Group &group : model.groups()) room += group.size() * Cohort::room_for(group.rule());
  numbers_.resize(room);
}

void Updater::begin(const Context &context, std::uint64_t steps_taken, const GradStats *stats,
                    double unscale) noexcept {
  decision_.emplace(context.settings, steps_taken, stats, unscale);
  cohorts_.clear();
  numbers_used_ = 0;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const Group &group = context.model.groups()[i];
    groups_[i].latest = nullptr;
    if (group.is_scheduled()) groups_[i].scheduled = group.scheduled_values(steps_taken);
  }
}

inline void Updater::join_cohort(const Context &context, Job &job) {
  GroupStep &step = groups_[job.group];
  if (step.latest == nullptr || !step.latest->includes(job.numbers)) {
    const Group &group = context.model.groups()[job.group];
    step.latest = &cohorts_.emplace_back(
        group, group.is_scheduled() ? step.scheduled : group.values(),
        context.store.group_state(job.group), *decision_, job.numbers, &numbers_[numbers_used_]);
    numbers_used_ += Cohort::room_for(group.rule());
  }
  step.latest->advance(job.numbers);
  // A needless write would evict the job from the other threads' caches.
  if (job.cohort != step.latest) job.cohort = step.latest;
}

void Updater::update(const Context &context, std::span<const JobList> lists) {
  for (const JobList &list : lists) {
    for (Job &job : list.jobs) {
      if (job.numbers[kUnfilled] != 0 || job.numbers[kAverageLag] != 0) [[unlikely]]
        refresh_copies(context.kernels, context.team, *job.tensor,
                       context.model.groups()[job.group].rule(), job.params);
      join_cohort(context, job);
    }
    list.jobs.front().tensor->plan.scheme->update(context, list);
  }
}

// Its parameters need not be at hand, so only their share of the average is kept.
void Updater::pass_over(const Context &context, std::size_t tensor) const noexcept {
  if (context.external != nullptr && !context.external->has(tensor)) return;
  const StateRef &state = context.tensors[tensor].state();
  double &count = state.numbers[kAverageCount];
  double &lag = state.numbers[kAverageLag];
  count = decision_->next_average_count(count);
  if (!state.is_unfilled(kAverage)) lag += decision_->average_rate(count) * (1 - lag);
}

}  // namespace optstep
