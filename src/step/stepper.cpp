#include "step/stepper.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>
#include <utility>

#include "step/measure.hpp"

namespace optstep {
namespace {

const GradStats *pointer_to(const std::optional<GradStats> &stats) {
  return stats ? &*stats : nullptr;
}

bool scales_dynamically(const Context &context) {
  return context.settings["dynamic_loss_scale"] != 0;
}

// Whether the fault is of this kind or worse, and the handle looks for faults.
bool stops(const Context &context, const Fault &fault, Fault::Kind least) {
  return fault.kind >= least && context.settings.measures();
}

bool stops_step(const Context &context, const GradStats *stats) {
  if (stats == nullptr || stats->fault.kind == Fault::Kind::none) return false;
  // Any clipping leaves every finite element small enough.
  return stops(context, stats->fault,
               context.settings.clips() ? Fault::Kind::nonfinite : Fault::Kind::square_overflows);
}

// Under a dynamic loss scale an overflow is no error: it skips the step.
void refuse_unless_dynamic(const Context &context, const Fault &fault) {
  if (!scales_dynamically(context)) fault.raise(context.model);
}

void require_state(const Context &context, const JobList &list) {
  if (context.external == nullptr) return;
  for (const Job &job : list.jobs) context.external->require(job.index, job.group);
}

}  // namespace

Stepper::Stepper(const Model &model, const Settings &settings, const Store &store,
                 Progress progress)
    : progress_(std::move(progress)),
      binder_(model, store.tensors(), settings["accumulate"] != 0),
      updater_(model),
      parts_(model.tensors().size()) {
  progress_.accumulator.fit(model, settings);
  for (const TensorSpec &tensor : model.tensors()) {
    const TensorPlan &plan = tensor.plan;
    if (!plan.takes_parts || (plan.spans_group && model.groups()[tensor.group].size() > 1))
      inseparable_groups_.insert(tensor.group);
    if (plan.vets_steps) vetters_[tensor.group] = plan.scheme;
    takes_loss_ = takes_loss_ || plan.takes_loss;
  }
}

inline Scrutiny Stepper::vet(const Context &context, const JobList &all) const {
  Scrutiny scrutiny = Scrutiny::full;
  for (const auto &[group, scheme] : vetters_) {
    if (context.model.groups()[group]["frozen"] == 0)
      scrutiny = std::max(scrutiny, scheme->vet(context, group, all));
  }
  return scrutiny;
}

inline bool Stepper::decide(const Context &context, const GradStats *stats) {
  if (progress_.accumulator.overflowed) return false;
  if (stops_step(context, stats)) {
    refuse_unless_dynamic(context, stats->fault);
    return false;
  }
  updater_.begin(context, progress_.step, stats, unscale());
  return true;
}

inline void Stepper::commit(const Context &context, bool is_taken,
                            const GradStats *stats) noexcept {
  progress_.skipped = !is_taken;
  progress_.step += is_taken ? 1 : 0;
  progress_.grad_norm = norm_of(stats);
  progress_.has_loss = false;
  progress_.accumulator.clear();
  if (scales_dynamically(context)) progress_.loss_scale.adapt(context.settings, !is_taken);
}

void Stepper::step(const Context &context, const BufferList &buffers) {
  require_between_steps("take a whole step");
  const Jobs &jobs = binder_.bind(context, buffers, Use::both, accumulated());
  require_state(context, jobs.all);
  const Scrutiny scrutiny = vet(context, jobs.all);
  const bool measures = context.settings.measures() && scrutiny != Scrutiny::none;
  GradStats stats = measures ? measure_gradient(context, jobs.all, unscale()) : GradStats{};
  if (scrutiny == Scrutiny::finite && stats.fault.kind != Fault::Kind::nonfinite) stats.fault = {};
  const bool is_taken = decide(context, measures ? &stats : nullptr);
  if (is_taken) updater_.update(context, jobs.by_scheme());
  if (is_taken && context.settings.averages()) {
    for_each_tensor_without_job(context.tensors.size(), jobs.all,
                                [&](std::size_t i) { updater_.pass_over(context, i); });
  }
  commit(context, is_taken, measures ? &stats : nullptr);
}

void Stepper::accumulate(const Context &context, const BufferList &buffers, double weight) {
  require_between_steps("accumulate");
  if (context.settings["accumulate"] == 0) {
    fail(Status::unsupported, "accumulating needs a handle created with the option accumulate 1");
  }
  check_range({.name = "weight", .range = kPositive}, weight, Precision::f32);
  const JobList &piece = binder_.bind(context, buffers, Use::grads, nullptr).all;
  const double piece_unscale = 1 / progress_.loss_scale.value;
  Accumulator &accumulator = progress_.accumulator;
  require_state(context, piece);
  for (std::size_t i = 0; context.external != nullptr && i < context.tensors.size(); ++i) {
    if (accumulator.has(i)) context.external->require(i, context.tensors[i].group);
  }
  if (context.settings.measures() && !accumulator.overflowed) {
    const Fault fault = measure_gradient(context, piece, piece_unscale).fault;
    // The mean is unscaled but not yet clipped.
    if (stops(context, fault,
              context.settings.clips() ? Fault::Kind::overflows_unscaled
                                       : Fault::Kind::square_overflows)) {
      refuse_unless_dynamic(context, fault);
      // The scale drops only at the step, since the batch's other pieces were made with this one.
      accumulator.overflowed = true;
    }
  }
  if (accumulator.overflowed) {
    accumulator.weight += weight;
  } else {
    accumulator.add(context, piece, weight, piece_unscale);
  }
}

void Stepper::discard(const Context &context) {
  require_no_updates("discard");
  // A caller who discards every step with an infinite norm must not keep the scale that causes it.
  if (scales_dynamically(context)) {
    const std::optional<GradStats> stats = parts_.total(context.model, unscale());
    if (progress_.accumulator.overflowed || stops_step(context, pointer_to(stats)))
      commit(context, false, pointer_to(stats));
  }
  progress_.accumulator.clear();
  parts_.close();
}

void Stepper::measure(const Context &context, std::size_t tensor, const Buffers &buffers) {
  require_no_updates("measure");
  require_separable(context.model);
  const JobList &list = binder_.bind_one(context, tensor, buffers, Use::grads, accumulated()).all;
  if (parts_.is_measured(tensor)) {
    fail(Status::sequence, "tensor ", Quoted{context.model.tensors()[tensor].name},
         " has already been measured in this step");
  }
  if (accumulated() != nullptr) require_state(context, list);
  const GradStats stats = measure_gradient(context, list, unscale());
  // The caller may yet choose to clip, so the decision is left to weigh lesser faults.
  if (stops(context, stats.fault, Fault::Kind::nonfinite))
    refuse_unless_dynamic(context, stats.fault);
  parts_.record(context.model, tensor, list.jobs.empty() ? nullptr : &stats, unscale());
}

void Stepper::update(const Context &context, std::size_t tensor, const Buffers &buffers) {
  const Jobs &jobs = binder_.bind_one(context, tensor, buffers, Use::both, accumulated());
  const bool moves = !jobs.all.jobs.empty();
  const Quoted name{context.model.tensors()[tensor].name};
  if (parts_.is_updated(tensor))
    fail(Status::sequence, "tensor ", name, " has already been updated in this step");
  if (moves && context.settings.measures() && !parts_.is_measured(tensor)) {
    fail(Status::sequence, "tensor ", name, " must be measured before any tensor is updated");
  }
  require_state(context, jobs.all);
  require_separable(context.model);
  decide_parts(context);
  if (moves) parts_.mark_updated(tensor);
  if (parts_.phase() == Parts::Phase::updating) updater_.update(context, jobs.by_scheme());
}

void Stepper::finish(const Context &context) {
  if (parts_.phase() == Parts::Phase::closed) {
    fail(Status::sequence, "there is no step to finish: nothing has been measured or updated");
  }
  if (context.external != nullptr && context.settings.averages() &&
      !context.external->is_borrowed()) {
    for (std::size_t i = 0; i < context.tensors.size() && parts_.phase() != Parts::Phase::skipping;
         ++i) {
      if (!parts_.is_updated(i)) context.external->require(i, context.tensors[i].group);
    }
  }
  decide_parts(context);
  const bool is_taken = parts_.phase() == Parts::Phase::updating;
  if (is_taken && context.settings.averages()) {
    for (std::size_t i = 0; i < context.tensors.size(); ++i) {
      if (!parts_.is_updated(i)) updater_.pass_over(context, i);
    }
  }
  commit(context, is_taken, pointer_to(parts_.so_far()));
  parts_.close();
}

void Stepper::decide_parts(const Context &context) {
  if (parts_.phase() > Parts::Phase::measuring) return;
  std::ignore = vet(context, {});
  const std::optional<GradStats> total = parts_.total(context.model, unscale());
  parts_.decide(decide(context, pointer_to(total)), total);
}

void Stepper::require_separable(const Model &model) const {
  if (parts_.phase() != Parts::Phase::closed) return;
  for (const std::size_t index : inseparable_groups_) {
    if (const Group &group = model.groups()[index]; group["frozen"] == 0) {
      fail(Status::unsupported, group.rule().name, " needs all of group ", Quoted{group.name()},
           " at once, so a step cannot be taken in parts");
    }
  }
}

void Stepper::require_between_steps(std::string_view action) const {
  if (parts_.phase() == Parts::Phase::closed) return;
  fail(Status::sequence, "cannot ", action, " during a step in parts; finish or discard it first");
}

void Stepper::require_no_updates(std::string_view action) const {
  if (parts_.phase() <= Parts::Phase::measuring) return;
  fail(Status::sequence, "cannot ", action,
       " once a step in parts has begun to update; finish it first");
}

double Stepper::norm_of(const GradStats *stats) const {
  // The mean of a batch that overflowed lacks the pieces from then on.
  if (stats == nullptr || progress_.accumulator.overflowed) return NAN;
  const double norm = stats->norm() * unscale();
  // One NaN for all, since a checkpoint does not keep a payload and ISAs differ in the sign.
  return std::isnan(norm) ? NAN : norm;
}

double Stepper::grad_norm() const {
  return parts_.phase() == Parts::Phase::closed ? progress_.grad_norm
                                                : norm_of(pointer_to(parts_.so_far()));
}

bool Stepper::skipped() const {
  if (parts_.phase() > Parts::Phase::measuring) return parts_.phase() == Parts::Phase::skipping;
  return progress_.skipped || progress_.accumulator.overflowed;
}

bool Stepper::has_converged(const Context &context) const {
  bool is_any = false;
  for (std::size_t i = 0; i < context.model.groups().size(); ++i) {
    const Group &group = context.model.groups()[i];
    if (group.size() == 0 || group["frozen"] != 0) continue;
    const auto vetter = vetters_.find(i);
    if (vetter == vetters_.end() || !vetter->second->has_converged(context, i)) return false;
    is_any = true;
  }
  return is_any;
}

void Stepper::set_loss(double loss) {
  if (!takes_loss_)
    fail(Status::unsupported, "loss is for a rule with a line search, and the handle has none");
  progress_.loss = loss;
  progress_.has_loss = true;
}

void Stepper::resize(std::size_t index, const TensorSpec &spec) {
  const auto table = progress_.accumulator.tables.find(index);
  const bool accumulates = table != progress_.accumulator.tables.end();
  Accumulator::Table resized(accumulates ? spec.plan.matrices.rows : 0);
  binder_.resize(index, spec, accumulates);
  if (accumulates) table->second = std::move(resized);
}

void Stepper::reset(const Settings &settings) noexcept {
  progress_.accumulator.clear();
  progress_ = {.loss_scale = {settings["loss_scale"]},
               .accumulator = std::move(progress_.accumulator)};
  parts_.close();
}

}  // namespace optstep
