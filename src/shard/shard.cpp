#include "shard/shard.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "state/convert.hpp"

namespace optstep {
namespace {

constexpr std::size_t kWordBits = 64;

void require_shardable(const Model &model) {
  for (const Group &group : model.groups()) {
    if (group.rule().has_history)
      fail(Status::unsupported, group.rule().name,
           " keeps a history for its group, which cannot be sharded");
  }
  for (const TensorSpec &spec : model.tensors()) {
    if (spec.max_sparse_rows == 0) continue;
    fail(Status::unsupported, "tensor ", Quoted{spec.name},
         ": sparse rows cannot be sharded; set max_sparse_rows to 0 and pass a dense gradient");
  }
}

// For the caller's buffers, which hold whole tensors.
Context whole_context(const Optimizer &optimizer) {
  Context context = optimizer.context();
  context.tensors = optimizer.store().whole_tensors();
  return context;
}

// Another rank's gradient may move any tensor, so all of the state must be at hand.
void borrow(std::optional<Loan> &loan, const Optimizer &optimizer, BufferList buffers, Use use) {
  loan.emplace(optimizer, buffers, use);
  optimizer.require_state(kAllTensors);
}

}  // namespace

Optimizer Shard::create(const std::shared_ptr<Consensus> &consensus, const Model &model,
                        std::span<const Choice> choices, std::size_t piece_elements) {
  require_same_model(*consensus, model);
  Optimizer optimizer = consensus->attempt([&] {
    require_shardable(model);
    const Partition partition = divide(model, consensus->ranks().size());
    return Optimizer::create(model, choices,
                             std::make_shared<Shard>(consensus, model, partition, piece_elements));
  });
  require_same_call(*consensus, optimizer, "build");
  return optimizer;
}

Shard &Shard::of(const Optimizer &optimizer) {
  if (!optimizer.runtime().collective)
    fail(Status::argument, "opt is not a sharded handle; make one with opt_mpi_build");
  return static_cast<Shard &>(*optimizer.runtime().collective);
}

Shard::Shard(std::shared_ptr<Consensus> consensus, const Model &model, const Partition &partition,
             std::size_t piece_elements)
    : consensus_(std::move(consensus)),
      slices_(model.tensors().size()),
      exchange_(consensus_->ranks(), model, partition, piece_elements),
      binder_(model, {}, false),
      every_tensor_{.touched = std::vector<bool>(slices_.size(), true)},
      grads_(slices_.size()),
      params_(slices_.size()),
      buffers_(slices_.size()),
      offer_(1 + divide_up(slices_.size(), kWordBits)),
      offers_(partition.size() * offer_.size()),
      weights_(partition.size()),
      stats_(partition.size()),
      sums_(partition.size()) {
  for (const Stretch &stretch : partition[consensus_->ranks().rank()])
    slices_[stretch.tensor] = {stretch.first, stretch.count};
}

template <class Work>
void Shard::blaming(const Optimizer &optimizer, const Work &work) {
  try {
    work();
  } catch (const Error &error) {
    if (error.status() != Status::nonfinite) throw;
    consensus_->together([&] {
      const Array &own = grads_[fault_.tensor].array;
      if (own.data == nullptr) return;
      Fault fault = fault_;
      convert(optimizer.kernels(), {own.at(fault.element), own.format}, {&fault.value, Format::f64},
              0, 1);
      if (!std::isfinite(fault.value)) fault.raise(optimizer.model());
    });
    throw;
  }
}

void Shard::step(Optimizer &optimizer, BufferList buffers, double weight) {
  const Accumulator &accumulator = optimizer.progress().accumulator;
  std::optional<Loan> loan;
  consensus_->attempt([&] {
    borrow(loan, optimizer, buffers, Use::both);
    bind_grads(optimizer, buffers, Use::both, weight);
    bind_params(optimizer, buffers);
    if (accumulator.is_pending() && weight != 0) {
      fail(Status::sequence, "gradients have been accumulated, so the step's weight must be 0");
    }
  });
  require_same_call(*consensus_, optimizer, "step");

  if (!accumulator.is_pending()) reduce(optimizer, weight);
  for (std::size_t i = 0; i < slices_.size(); ++i) {
    Payload &params = params_[i];
    params.moves =
        params.moves && (accumulator.is_pending() ? accumulator.has(i) : grads_[i].moves);
    if (accumulator.is_pending()) buffers_[i] = {};
    if (!params.moves) continue;
    buffers_[i].params = params.array.at(slices_[i].first);
    buffers_[i].param_count = slices_[i].count;
    buffers_[i].param_format = params.array.format;
  }
  blaming(optimizer, [&] { optimizer.step({buffers_.data(), buffers_.size()}); });
  if (!optimizer.progress().skipped) exchange_.gather(params_);
}

void Shard::accumulate(Optimizer &optimizer, BufferList buffers, double weight) {
  std::optional<Loan> loan;
  consensus_->attempt([&] {
    borrow(loan, optimizer, buffers, Use::grads);
    bind_grads(optimizer, buffers, Use::grads, weight);
  });
  require_same_call(*consensus_, optimizer, "accumulate");
  const double total = reduce(optimizer, weight);
  blaming(optimizer, [&] { optimizer.accumulate({buffers_.data(), buffers_.size()}, total); });
}

void Shard::evaluate(const Optimizer &optimizer, std::size_t tensor, const Array &params, void *out,
                     std::size_t count) {
  consensus_->attempt([&] { optimizer.check_evaluate(tensor, params, out, count); });
  require_same_call(*consensus_, optimizer, "eval", {{"tensor", tensor}});
  optimizer.evaluate(tensor, params, out, count);
  Array rest{out, params.format};
  for (std::size_t i = 0; i < slices_.size(); ++i) {
    params_[i] = {};
    if (tensor != kAllTensors && tensor != i) continue;
    params_[i] = {true, rest};
    rest.data = rest.at(optimizer.model().tensors()[i].size);
  }
  exchange_.gather(params_);
}

void Shard::bind_grads(const Optimizer &optimizer, BufferList buffers, Use use, double weight) {
  check_range({.name = "weight", .range = kNonNegative}, weight, Precision::f32);
  const bool takes_accumulated = use == Use::both && optimizer.progress().accumulator.is_pending();
  const JobList given = binder_
                            .bind(whole_context(optimizer), buffers, use,
                                  takes_accumulated ? &optimizer.progress().accumulator : nullptr)
                            .all;
  for (std::size_t i = 0; i < slices_.size(); ++i)
    grads_[i] = {false, {nullptr, optimizer.model().tensors()[i].grad_format}};
  if (weight == 0) return;
  for (const Job &job : given.jobs) grads_[job.index].array = view_of(job.grads, job.grad_format);
}

// Another rank's gradient may move any tensor that is not frozen, so all are bound as if they had
// one.
void Shard::bind_params(const Optimizer &optimizer, BufferList buffers) {
  for (std::size_t i = 0; i < buffers.count; ++i) {
    buffers_[i] = buffers[i];
    buffers_[i].grads = nullptr;
  }
  const JobList movable = binder_
                              .bind(whole_context(optimizer), {buffers_.data(), buffers.count},
                                    Use::both, &every_tensor_)
                              .all;
  std::ranges::fill(params_, Payload{});
  for (const Job &job : movable.jobs)
    params_[job.index] = {true, {job.params, job.tensor->param_format}};
}

double Shard::reduce(const Optimizer &optimizer, double weight) {
  std::ranges::fill(offer_, 0);
  offer_[0] = std::bit_cast<std::uint64_t>(weight);
  for (std::size_t i = 0; i < grads_.size(); ++i) {
    if (grads_[i].array.data != nullptr)
      offer_[1 + i / kWordBits] |= std::uint64_t{1} << i % kWordBits;
  }
  consensus_->ranks().all_gather(offer_.data(), offers_.data(), std::span(offer_).size_bytes());

  double total = 0;
  for (std::size_t rank = 0; rank < weights_.size(); ++rank) {
    const std::uint64_t *offer = &offers_[rank * offer_.size()];
    total += weights_[rank] = std::bit_cast<double>(offer[0]);
    for (std::size_t word = 1; word < offer_.size(); ++word) offer_[word] |= offer[word];
  }
  if (total == 0) fail(Status::value, "weight is 0 on every rank, so there is no mean to take");

  for (std::size_t i = 0; i < grads_.size(); ++i) {
    grads_[i].moves = (offer_[1 + i / kWordBits] >> i % kWordBits & 1U) != 0;
    buffers_[i] = {.grads = grads_[i].moves ? exchange_.mean(i).data : nullptr,
                   .grad_count = slices_[i].count,
                   .grad_format = exchange_.mean(i).format};
  }
  exchange_.reduce(optimizer.context(), grads_, weights_);
  return total;
}

int Shard::threads() const { return std::min(consensus_->ranks().cpus(), Team(0).size()); }

void Shard::all_reduce(GradStats &stats) {
  consensus_->ranks().all_gather(&stats, stats_.data(), sizeof stats);
  stats = {};
  for (const GradStats &part : stats_) stats.add(part);
  fault_ = stats.fault;
}

void Shard::all_reduce(Sums &sums) {
  consensus_->ranks().all_gather(&sums, sums_.data(), sizeof sums);
  sums = {};
  for (const Sums &part : sums_) sums = {sums[0] + part[0], sums[1] + part[1]};
}

}  // namespace optstep
