// A step is: bind, measure, decide, apply, commit. Nothing fails after the decision.
#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "optimizer.hpp"

namespace optstep {
namespace {

const Reading *pointer_to(const std::optional<Reading> &reading) {
  return reading ? &*reading : nullptr;
}

}  // namespace

void Optimizer::step(const BufferList &buffers) {
  require_between_steps("take a whole step");
  const Context shared = context();
  const JobList &jobs = binder_.bind(shared, buffers, Use::both, accumulated());
  const bool measures = settings_.measures();
  const Reading reading = measures ? meter_.measure(shared, jobs, unscale()) : Reading{};
  const bool is_taken = decide(measures ? &reading : nullptr);
  if (is_taken) updater_.apply(shared, store_, jobs);
  commit(is_taken, measures ? &reading : nullptr);
}

void Optimizer::step(float *params, const float *grads, std::size_t size) {
  if (size != model_.elements()) {
    fail(Status::argument, "n is ", size, ", but the handle has ", model_.elements(),
         " parameters");
  }
  if (grads == nullptr && size != 0 && !accumulator_.is_pending()) {
    fail(Status::argument, "grads is NULL, and no gradient has been accumulated");
  }
  const Buffers buffers{params, size, grads, size};
  step({&buffers, 1});
}

inline bool Optimizer::stops(const Fault &fault, Fault::Kind least) const {
  return fault.kind >= least && settings_.measures();
}

void Optimizer::refuse_unless_dynamic(const Fault &fault) const {
  if (!scales_dynamically()) fault.raise(model_);
}

inline bool Optimizer::stops_step(const Reading *reading) const {
  if (reading == nullptr || reading->fault.kind == Fault::Kind::none) return false;
  // Any clipping leaves every finite element small enough.
  return stops(reading->fault,
               settings_.clips() ? Fault::Kind::nonfinite : Fault::Kind::square_overflows);
}

inline bool Optimizer::decide(const Reading *reading) {
  if (accumulator_.overflowed) return false;
  if (stops_step(reading)) {
    refuse_unless_dynamic(reading->fault);
    return false;
  }
  updater_.begin(model_, settings_, counters_.step, reading, unscale());
  return true;
}

inline void Optimizer::commit(bool is_taken, const Reading *reading) noexcept {
  counters_.skipped = !is_taken;
  counters_.step += is_taken ? 1 : 0;
  counters_.grad_norm = norm_of(reading);
  accumulator_.clear();
  if (scales_dynamically()) adapt_scale(is_taken);
}

void Optimizer::adapt_scale(bool is_taken) noexcept {
  if (is_taken && static_cast<double>(++counters_.good_steps) < settings_["loss_scale_interval"])
    return;
  const double factor = is_taken ? settings_["loss_scale_growth"] : settings_["loss_scale_backoff"];
  counters_.loss_scale =
      std::clamp(counters_.loss_scale * factor, Settings::kScale.min, Settings::kScale.max);
  counters_.good_steps = 0;
}

void Optimizer::accumulate(const BufferList &buffers, double weight) {
  require_between_steps("accumulate");
  if (settings_["accumulate"] == 0) {
    fail(Status::unsupported, "accumulating needs a handle created with the option accumulate 1");
  }
  check_range({.name = "weight", .range = kPositive}, weight, Precision::f32);
  const Context shared = context();
  const JobList &jobs = binder_.bind(shared, buffers, Use::grads, nullptr);
  const double piece_unscale = 1 / counters_.loss_scale;
  if (settings_.measures() && !accumulator_.overflowed) {
    const Fault fault = meter_.measure(shared, jobs, piece_unscale).fault;
    // The mean is unscaled but not yet clipped.
    if (stops(fault, settings_.clips() ? Fault::Kind::overflows_unscaled
                                       : Fault::Kind::square_overflows)) {
      refuse_unless_dynamic(fault);
      // The scale drops only at the step, since the batch's other pieces were made with this one.
      accumulator_.overflowed = true;
    }
  }
  if (accumulator_.overflowed) {
    accumulator_.weight += weight;
  } else {
    accumulator_.add(shared, jobs, weight, piece_unscale);
  }
}

void Optimizer::discard() {
  require_no_updates("discard");
  // A caller who discards every step with an infinite norm must not keep the scale that causes it.
  if (scales_dynamically()) {
    const std::optional<Reading> reading = parts_.total();
    if (accumulator_.overflowed || stops_step(pointer_to(reading)))
      commit(false, pointer_to(reading));
  }
  accumulator_.clear();
  parts_.close();
}

void Optimizer::measure(std::size_t tensor, const Buffers &buffers) {
  require_no_updates("measure");
  require_separable();
  const Context shared = context();
  const JobList &jobs = binder_.bind_one(shared, tensor, buffers, Use::grads, accumulated());
  if (parts_.is_measured(tensor)) {
    fail(Status::sequence, "tensor ", Quoted{model_.tensors()[tensor].name},
         " has already been measured in this step");
  }
  const Reading reading = meter_.measure(shared, jobs, unscale());
  // The caller may yet choose to clip, so the decision is left to weigh lesser faults.
  if (stops(reading.fault, Fault::Kind::nonfinite)) refuse_unless_dynamic(reading.fault);
  parts_.record(tensor, jobs.jobs.empty() ? std::nullopt : std::optional(reading));
}

void Optimizer::update(std::size_t tensor, const Buffers &buffers) {
  const Context shared = context();
  const JobList &jobs = binder_.bind_one(shared, tensor, buffers, Use::both, accumulated());
  const Quoted name{model_.tensors()[tensor].name};
  if (parts_.is_updated(tensor))
    fail(Status::sequence, "tensor ", name, " has already been updated in this step");
  if (!jobs.jobs.empty() && settings_.measures() && !parts_.is_measured(tensor)) {
    fail(Status::sequence, "tensor ", name, " must be measured before any tensor is updated");
  }
  require_separable();
  decide_parts();
  if (!jobs.jobs.empty()) parts_.mark_updated(tensor);
  if (parts_.phase() == Parts::Phase::updating) updater_.apply(shared, store_, jobs);
}

void Optimizer::finish() {
  if (parts_.phase() == Parts::Phase::closed) {
    fail(Status::sequence, "there is no step to finish: nothing has been measured or updated");
  }
  decide_parts();
  commit(parts_.phase() == Parts::Phase::updating, pointer_to(parts_.total()));
  parts_.close();
}

void Optimizer::require_separable() const {
  if (parts_.phase() != Parts::Phase::closed) return;
  for (const std::size_t tensor : updater_.memory_sharers()) {
    if (const Group &group = group_of(tensor); group["frozen"] == 0) {
      fail(Status::unsupported, group.rule().name, " sums over all of group ", Quoted{group.name()},
           ", so a step cannot be taken in parts");
    }
  }
}

void Optimizer::decide_parts() {
  if (parts_.phase() <= Parts::Phase::measuring) parts_.decide(decide(pointer_to(parts_.total())));
}

double Optimizer::norm_of(const Reading *reading) const {
  // The mean of a batch that overflowed lacks the pieces from then on.
  if (reading == nullptr || accumulator_.overflowed) return NAN;
  const double norm = reading->norm() * unscale();
  // One NaN for all, since a checkpoint does not keep a payload and ISAs differ in the sign.
  return std::isnan(norm) ? NAN : norm;
}

double Optimizer::grad_norm() const {
  return parts_.phase() == Parts::Phase::closed ? counters_.grad_norm
                                                : norm_of(pointer_to(parts_.total()));
}

void Optimizer::require_between_steps(std::string_view action) const {
  if (parts_.phase() == Parts::Phase::closed) return;
  fail(Status::sequence, "cannot ", action, " during a step in parts; finish or discard it first");
}

void Optimizer::require_no_updates(std::string_view action) const {
  if (parts_.phase() <= Parts::Phase::measuring) return;
  fail(Status::sequence, "cannot ", action,
       " once a step in parts has begun to update; finish it first");
}

}  // namespace optstep
