#include "optimizer/updater.hpp"

#include <algorithm>

namespace optstep {
namespace {

bool is_elementwise(const Job &job) {
  return job.sparse == nullptr &&
         (job.tensor->scope == Scope::element || job.tensor->scope == Scope::group);
}

// Whether a job takes the whole team in its turn. Each of the others that cannot be cut into pieces
// goes whole to one thread.
bool takes_turn(const Job &job) {
  return !is_elementwise(job) &&
         (job.count >= 2 * Team::kMinShare || job.tensor->scope == Scope::matrix);
}

}  // namespace

Updater::Updater(const Model &model, const Store &store) : groups_(model.groups().size()) {
  cohorts_.reserve(store.tensors().size());
  for (const Tensor &tensor : store.tensors()) {
    if (tensor.scope != Scope::element) chunk_sums_.resize(store.chunks());
    has_group_sums_ = has_group_sums_ || tensor.scope == Scope::group;
  }
}

void Updater::begin(const Model &model, const Decision &decision) noexcept {
  decision_ = decision;
  cohorts_.clear();
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const Group &group = model.groups()[i];
    groups_[i].latest = nullptr;
    if (group.is_scheduled()) groups_[i].scheduled = group.scheduled_values(decision.steps_taken);
  }
}

void Updater::apply(const Context &context, Store &store, JobList list) {
  const Workspace workspace{chunk_sums_.data(), store.matrix_scratch()};
  const std::span<Progress> progress = store.progress();
  if (has_group_sums_) share_memory(context, progress, list);

  JobList shared{list.jobs, 0};
  bool any_takes_turn = false;
  for (Job &job : list.jobs) {
    GroupStep &step = groups_[job.tensor->group];
    Progress &own = progress[job.index];
    if (step.latest == nullptr || !step.latest->before.same_bits(own)) {
      const Group &group = context.model.groups()[job.tensor->group];
      const OptionValues &values = group.is_scheduled() ? step.scheduled : group.values();
      step.latest = &cohorts_.emplace_back(own, group, values, *decision_);
    }
    own = step.latest->after;
    job.cohort = step.latest;
    job.start = shared.work;
    any_takes_turn = any_takes_turn || takes_turn(job);
    shared.work += takes_turn(job) ? 0 : job.count + kJobOverhead;
  }
  if (has_group_sums_) sum_over_groups(context, workspace, progress, shared);

  for_each_piece(shared, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
    if (is_elementwise(job)) {
      if (job.cohort->before.unfilled != 0) fill_copies(context, job, begin, count);
      job.kernels().update(run_of(job, job.cohort->launch, begin, count));
    } else if (begin == 0 && !takes_turn(job)) {
      update_whole(context, workspace, job);
    }
  });
  if (!any_takes_turn) return;
  for (const Job &job : list.jobs) {
    if (takes_turn(job)) update_whole(context, workspace, job);
  }
}

// Each tensor of such a group has a copy of the group's Memory, so that it is read, saved and
// carried over like any other. The first number counts the group's steps, and the highest wins.
void Updater::share_memory(const Context &context, std::span<Progress> progress, JobList list) {
  for (const Job &job : list.jobs) groups_[job.tensor->group].furthest = &progress[job.index];
  for (std::size_t i = 0; i < progress.size(); ++i) {
    if (context.tensors[i].scope != Scope::group) continue;
    const Progress *&furthest = groups_[context.tensors[i].group].furthest;
    if (furthest == nullptr || progress[i].memory[0] > furthest->memory[0]) furthest = &progress[i];
  }
  for (const Job &job : list.jobs) {
    if (job.tensor->scope != Scope::group) continue;
    progress[job.index].memory = groups_[job.tensor->group].furthest->memory;
  }
}

void Updater::sum_over_groups(const Context &context, const Workspace &workspace,
                              std::span<Progress> progress, JobList list) {
  const auto for_each_job = [&](const auto &visit) {
    for (const Job &job : list.jobs) {
      if (job.tensor->scope == Scope::group) visit(job, groups_[job.tensor->group]);
    }
  };
  for_each_piece(list, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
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
