// A step is: bind, measure, decide, apply, commit. Nothing fails after the decision.
#include <algorithm>
#include <cmath>

#include "optimizer/error.hpp"
#include "optimizer/optimizer.hpp"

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

bool Optimizer::stops(const Reading *reading) const {
  return reading != nullptr && reading->fault.stops(settings_.clips()) && settings_.measures();
}

bool Optimizer::decide(const Reading *reading) {
  if (accumulator_.overflowed) return false;
  if (stops(reading)) {
    if (scales_dynamically()) return false;
    reading->fault.raise(model_);
  }
  updater_.begin(model_, settings_, counters_.step, reading, unscale());
  return true;
}

void Optimizer::commit(bool is_taken, const Reading *reading) noexcept {
  counters_.skipped = !is_taken;
  if (is_taken) {
    ++counters_.step;
    counters_.grad_norm = reading == nullptr ? NAN : reading->norm() * unscale();
  }
  accumulator_.clear();
  if (!scales_dynamically()) return;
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
    if (fault.stops(settings_.clips() && fault.kind == Fault::Kind::square_overflows)) {
      if (!scales_dynamically()) fault.raise(model_);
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
  const std::optional<Reading> reading = parts_.total();
  if (scales_dynamically() && (accumulator_.overflowed || stops(pointer_to(reading))))
    commit(false, nullptr);
  accumulator_.clear();
  parts_.close();
}

void Optimizer::measure(std::size_t tensor, const Buffers &buffers) {
  require_no_updates("measure");
  require_separable();
  const Context shared = context();
  const JobList &jobs = binder_.bind_one(shared, tensor, buffers, Use::grads, accumulated());
  if (parts_.tensors[tensor].reading) {
    fail(Status::sequence, "tensor ", Quoted{model_.tensors()[tensor].name},
         " has already been measured in this step");
  }
  const Reading reading = meter_.measure(shared, jobs, unscale());
  if (reading.fault.stops(true) && settings_.measures() && !scales_dynamically())
    reading.fault.raise(model_);
  if (!jobs.jobs.empty()) parts_.tensors[tensor].reading = reading;
  parts_.phase = Parts::Phase::measuring;
  parts_.is_measured = true;
}

void Optimizer::update(std::size_t tensor, const Buffers &buffers) {
  const Context shared = context();
  const JobList &jobs = binder_.bind_one(shared, tensor, buffers, Use::both, accumulated());
  Parts::Part &part = parts_.tensors[tensor];
  const Quoted name{model_.tensors()[tensor].name};
  if (part.is_updated)
    fail(Status::sequence, "tensor ", name, " has already been updated in this step");
  if (!jobs.jobs.empty() && settings_.measures() && !part.reading) {
    fail(Status::sequence, "tensor ", name, " must be measured before any tensor is updated");
  }
  require_separable();
  decide_parts();
  part.is_updated = !jobs.jobs.empty();
  if (parts_.phase == Parts::Phase::updating) updater_.apply(shared, store_, jobs);
}

void Optimizer::finish() {
  if (parts_.phase == Parts::Phase::closed) {
    fail(Status::sequence, "there is no step to finish: nothing has been measured or updated");
  }
  decide_parts();
  commit(parts_.phase == Parts::Phase::updating, pointer_to(parts_.total()));
  parts_.close();
}

void Optimizer::require_separable() const {
  if (parts_.phase != Parts::Phase::closed) return;
  for (const std::size_t tensor : updater_.memory_sharers()) {
    if (const Group &group = group_of(tensor); group["frozen"] == 0) {
      fail(Status::unsupported, group.rule().name, " sums over all of group ", Quoted{group.name()},
           ", so a step cannot be taken in parts");
    }
  }
}

void Optimizer::decide_parts() {
  if (parts_.phase > Parts::Phase::measuring) return;
  parts_.phase =
      decide(pointer_to(parts_.total())) ? Parts::Phase::updating : Parts::Phase::skipping;
}

double Optimizer::grad_norm() const {
  if (parts_.phase == Parts::Phase::closed) return counters_.grad_norm;
  const std::optional<Reading> reading = parts_.total();
  return reading ? reading->norm() * unscale() : NAN;
}

void Optimizer::require_between_steps(std::string_view action) const {
  if (parts_.phase == Parts::Phase::closed) return;
  fail(Status::sequence, "cannot ", action, " during a step in parts; finish or discard it first");
}

void Optimizer::require_no_updates(std::string_view action) const {
  if (parts_.phase <= Parts::Phase::measuring) return;
  fail(Status::sequence, "cannot ", action,
       " once a step in parts has begun to update; finish it first");
}

std::optional<Reading> Optimizer::Parts::total() const {
  std::optional<Reading> total;
  if (is_measured) total.emplace();
  for (const Part &part : tensors) {
    if (total && part.reading) total->add(*part.reading);
  }
  return total;
}

void Optimizer::Parts::close() noexcept {
  if (phase != Phase::closed) std::ranges::fill(tensors, Part{});
  phase = Phase::closed;
  is_measured = false;
}

}  // namespace optstep
