#include "step/binder.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/error.hpp"

namespace optstep {
namespace {

std::size_t param_bytes(const Job &job) {
  return job.tensor->size * size_of(job.tensor->param_format);
}

// Jobs with the same key go to their scheme in one list.
auto list_key(const Tensor &tensor) {
  return std::pair(reinterpret_cast<std::uintptr_t>(tensor.plan.scheme),
                   tensor.plan.spans_group ? tensor.group : 0);
}

auto sort_key(const Job &job) {
  return std::tuple(list_key(*job.tensor), !job.tensor->plan.is_divisible && job.is_large(),
                    job.index);
}

// Null for a sharded handle's whole tensors, which have no state.
const void *accumulated_of(const Tensor &tensor) {
  return tensor.storage.arrays == nullptr ? nullptr : tensor.storage.arrays[kAccumulated].data;
}

std::uintptr_t address_of(const Job &job) { return reinterpret_cast<std::uintptr_t>(job.params); }

}  // namespace

struct Binder::Request {
  const Context &context;
  BufferChecker checker;
  Use use;
  const Accumulator *accumulated;
};

Binder::Binder(const Model &model, std::span<const Tensor> tensors, bool accumulates)
    : in_order_(model.tensors().size()) {
  last_.reserve(in_order_.size() * sizeof(Buffers));
  by_address_.reserve(in_order_.size());
  const bool has_one_list = std::ranges::all_of(tensors, [&](const Tensor &tensor) {
    return tensor.plan.is_divisible && list_key(tensor) == list_key(tensors.front());
  });
  sorted_.reserve(has_one_list ? 0 : tensors.size());
  lists_.reserve(sorted_.capacity());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (model.tensors()[i].max_sparse_rows != 0)
      sparse_.try_emplace(i, model.tensors()[i], accumulates);
  }
}

void Binder::resize(std::size_t index, const TensorSpec &spec, bool accumulates) {
  forget();
  if (spec.max_sparse_rows != 0) sparse_.at(index) = SparseRows(spec, accumulates);
}

void Binder::add(Request &request, std::size_t index, const Buffers &buffers) {
  const Model &model = request.context.model;
  const Tensor &tensor = request.context.tensors[index];
  const bool is_given = buffers.grads != nullptr || buffers.rows != nullptr;
  if (request.accumulated != nullptr && is_given) {
    fail(Status::sequence,
         "gradients have been accumulated, so the step's grads must be NULL; "
         "accumulate this one too, or discard the others");
  }
  if (request.accumulated != nullptr ? !request.accumulated->has(index) : !is_given) return;
  if (model.groups()[tensor.group]["frozen"] != 0) return;

  Job &job = in_order_[jobs_.all.jobs.size()];
  job = {.tensor = &tensor,
         .params = buffers.params,
         .grads = is_given ? buffers.grads : accumulated_of(tensor),
         .count = tensor.size,
         .sparse = nullptr,
         .kernels = &tensor.kernels,
         .cohort = nullptr,
         .start = 0,
         .numbers = tensor.state().numbers,
         .chunk_sums = tensor.chunk_sums(0),
         .index = static_cast<std::uint32_t>(index),
         .group = tensor.group,
         .grad_format = is_given ? tensor.grad_format : tensor.arithmetic()};
  if (request.use == Use::both) {
    request.checker.require_params(index, buffers);
    if (is_given && overlap(job.params, param_bytes(job), job.grads,
                            buffers.grad_count * size_of(job.grad_format))) {
      fail(Status::argument, "params and grads overlap in tensor ",
           Quoted{model.tensors()[index].name});
    }
  }
  if (!sparse_.empty()) take_rows(request, job, buffers);
  if (job.grad_format != tensor.grad_format) job.kernels = &tensor.own_gradient_kernels;
  jobs_.all.extend(job);
}

void Binder::sort_by_scheme() {
  const std::span<const Job> all = jobs_.all.jobs;
  if (sorted_.capacity() == 0 || all.size() == 1) return;
  lists_.clear();
  sorted_.assign(all.begin(), all.end());
  std::ranges::sort(sorted_, {}, sort_key);
  for (Job &job : sorted_) {
    if (lists_.empty() || list_key(*job.tensor) != list_key(*lists_.back().jobs.back().tensor))
      lists_.emplace_back();
    lists_.back().extend(job);
  }
  jobs_.sorted = lists_;
}

const Jobs &Binder::bind_anew(const Context &context, const BufferList &list, Use use,
                              const Accumulator *accumulated) {
  Request request = begin(context, use, accumulated);
  request.checker.for_each(list, [&](std::size_t i, const Buffers &b) { add(request, i, b); });
  if (use == Use::both && list.count > 1) check_untied(context.model, jobs_.all.jobs);
  if (use == Use::both) sort_by_scheme();
  if (may_repeat(list, use, accumulated)) {
    const auto *bytes = static_cast<const std::byte *>(list.data);
    last_.assign(bytes, bytes + list.count * list.stride);
    last_stride_ = list.stride;
  }
  return jobs_;
}

const Jobs &Binder::bind_one(const Context &context, std::size_t tensor, const Buffers &buffers,
                             Use use, const Accumulator *accumulated) {
  context.model.check_tensor(tensor);
  Request request = begin(context, use, accumulated);
  add(request, tensor, request.checker.checked(tensor, buffers));
  return jobs_;
}

Binder::Request Binder::begin(const Context &context, Use use, const Accumulator *accumulated) {
  forget();
  jobs_ = {};
  return {context, {context.model, context.tensors, use}, use, accumulated};
}

void Binder::take_rows(const Request &request, Job &job, const Buffers &buffers) {
  const Context &context = request.context;
  const TensorSpec &spec = context.model.tensors()[job.index];
  const RowSet *accumulated = request.accumulated == nullptr
                                  ? nullptr
                                  : request.accumulated->rows_of(job.index, *job.tensor);
  if (buffers.rows == nullptr && accumulated == nullptr) return;
  SparseRows &sparse = sparse_.at(job.index);
  if (accumulated != nullptr) {
    if (context.external != nullptr) context.external->require(job.index, job.group);
    sparse.take(context, *accumulated, view_of(job.grads, job.grad_format));
  } else {
    // The update reads the caller's rows as it goes, so it must not write over them.
    spec.require(!overlap(job.params, job.params == nullptr ? 0 : param_bytes(job), buffers.rows,
                          buffers.row_count * sizeof *buffers.rows),
                 Status::argument, "params and rows overlap");
    sparse.take(context, spec, buffers);
  }
  job.sparse = &sparse;
  job.grads = sparse.values().data;
  job.grad_format = sparse.values().format;
  job.count = sparse.rows().size() * spec.plan.matrices.columns;
}

void Binder::check_untied(const Model &model, std::span<const Job> jobs) {
  // The first two jobs, in the order of by_address_, where one does not end before the next begins.
  const auto find_clash = [&]() -> std::pair<const Job *, const Job *> {
    const Job *last = nullptr;
    std::uintptr_t end = 0;
    for (const std::uint32_t place : by_address_) {
      const Job &job = jobs[place];
      if (job.tensor->size == 0) continue;
      if (address_of(job) < end) return {last, &job};
      last = &job;
      end = address_of(job) + param_bytes(job);
    }
    return {};
  };
  if (by_address_.size() != jobs.size()) {
    by_address_.resize(jobs.size());
    std::iota(by_address_.begin(), by_address_.end(), 0);
  }
  if (find_clash().first == nullptr) return;
  std::ranges::sort(by_address_, {}, [&](std::uint32_t place) { return address_of(jobs[place]); });
  if (const auto [first, second] = find_clash(); first != nullptr) {
    fail(Status::argument, "tensors ", Quoted{model.tensors()[first->index].name}, " and ",
         Quoted{model.tensors()[second->index].name},
         " overlap; describe tied weights as one tensor and sum their gradients");
  }
}

}  // namespace optstep
