#include "step/updater.hpp"

#include <algorithm>

namespace optstep {

Updater::Updater(const Model &model, const Store &store) : groups_(model.groups().size()) {
  cohorts_.reserve(store.tensors().size());
  std::vector<std::size_t> group_sizes(groups_.size());
  for (const Tensor &tensor : store.tensors()) {
    if (tensor.scope != Scope::element) chunk_sums_.resize(store.chunks());
    has_group_sums_ = has_group_sums_ || tensor.scope == Scope::group;
    ++group_sizes[tensor.group];
  }
  for (std::size_t i = 0; i < store.tensors().size(); ++i) {
    const Tensor &tensor = store.tensors()[i];
    if (tensor.scope == Scope::group && group_sizes[tensor.group] > 1) memory_sharers_.push_back(i);
  }
}

void Updater::begin(const Model &model, const Settings &settings, std::uint64_t steps_taken,
                    const Reading *reading, double unscale) noexcept {
  decision_.emplace(settings, steps_taken, reading, unscale);
  cohorts_.clear();
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const Group &group = model.groups()[i];
    groups_[i].latest = nullptr;
    if (group.is_scheduled()) groups_[i].scheduled = group.scheduled_values(steps_taken);
  }
}

void Updater::apply(const Context &context, Store &store, const JobList &list) {
  const Workspace workspace{chunk_sums_.data(), store.matrix_scratch()};
  const std::span<Progress> progress = store.progress();
  if (!memory_sharers_.empty()) share_memory(context, progress, list);

  for (Job &job : list.jobs) {
    GroupStep &step = groups_[job.group];
    Progress &own = progress[job.index];
    if (step.latest == nullptr || !step.latest->before.same_bits(own)) {
      const Group &group = context.model.groups()[job.group];
      const OptionValues &values = group.is_scheduled() ? step.scheduled : group.values();
      step.latest = &cohorts_.emplace_back(own, group, values, *decision_);
    }
    own = step.latest->after;
    if (job.cohort != step.latest)
      job.cohort = step.latest;  // a write would evict it from other caches
  }
  if (has_group_sums_) sum_over_groups(context, workspace, progress, list);

  for_each_piece(list, kUpdating, context.team,
                 [&](const Job &job, std::size_t begin, std::size_t count) {
                   if (job.way == Job::Way::in_pieces) {
                     if (job.cohort->before.unfilled != 0) fill_copies(context, job, begin, count);
                     job.kernels->update(run_of(job, job.cohort->launch, begin, count));
                   } else if (begin == 0 && job.way == Job::Way::whole_to_one) {
                     update_whole(context, workspace, job);
                   }
                 });
  if (!list.has_whole_to_all) return;
  for (const Job &job : list.jobs) {
    if (job.way == Job::Way::whole_to_all) update_whole(context, workspace, job);
  }
}

// Each tensor of such a group has a copy of the group's Memory, so that it is read, saved and
// carried over like any other. The first number counts the group's steps, and the highest wins.
void Updater::share_memory(const Context &context, std::span<Progress> progress,
                           const JobList &list) {
  for (const Job &job : list.jobs) groups_[job.group].furthest = &progress[job.index];
  for (const std::size_t i : memory_sharers_) {
    const Progress *&furthest = groups_[context.tensors[i].group].furthest;
    if (furthest == nullptr || progress[i].memory[0] > furthest->memory[0]) furthest = &progress[i];
  }
  for (const Job &job : list.jobs) {
    if (job.tensor->scope != Scope::group) continue;
    progress[job.index].memory = groups_[job.group].furthest->memory;
  }
}

void Updater::sum_over_groups(const Context &context, const Workspace &workspace,
                              std::span<Progress> progress, const JobList &list) {
  const auto for_each_job = [&](const auto &visit) {
    for (const Job &job : list.jobs) {
      if (job.tensor->scope == Scope::group) visit(job, groups_[job.group]);
    }
  };
  for_each_piece(list, kUpdating, context.team,
                 [&](const Job &job, std::size_t begin, std::size_t count) {
                   if (job.tensor->scope != Scope::group) return;
                   if (job.cohort->before.unfilled != 0) fill_copies(context, job, begin, count);
                   survey(context, workspace, job, begin, count);
                 });
  for_each_job([](const Job & /*job*/, GroupStep &step) { step.sums = {}; });
  for_each_job([&](const Job &job, GroupStep &step) {
    const Sums sums = total_of(workspace, *job.tensor);
    step.sums = {step.sums[0] + sums[0], step.sums[1] + sums[1]};
    step.latest = nullptr;
  });
  for (std::size_t i = 0; context.peers != nullptr && i < groups_.size(); ++i) {
    if (context.model.groups()[i].rule().scope == Scope::group)
      context.peers->combine(groups_[i].sums);
  }
  for_each_job([&](const Job &job, GroupStep &step) {
    if (step.latest != job.cohort) {
      step.latest = &cohorts_[job.cohort - cohorts_.data()];
      step.latest->prepare(step.sums);
    }
    progress[job.index] = job.cohort->after;
  });
}

}  // namespace optstep
