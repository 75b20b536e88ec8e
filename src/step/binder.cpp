#include "step/binder.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace optstep {
namespace {

std::size_t param_bytes(const Job &job) {
  return job.tensor->size * size_of(job.tensor->param_format);
}

Job::Way way_of(const Job &job) {
  const Scope scope = job.tensor->scope;
  if (job.sparse == nullptr && (scope == Scope::element || scope == Scope::group))
    return Job::Way::in_pieces;
  // Every matrix is orthogonalized in the same scratch.
  const bool is_small = job.tensor->size < 2 * Team::kMinShare && job.count != 0;
  return is_small && scope != Scope::matrix ? Job::Way::whole_to_one : Job::Way::whole_to_all;
}

std::uintptr_t address_of(const Job &job) { return reinterpret_cast<std::uintptr_t>(job.params); }

}  // namespace

struct Binder::Request {
  const Context &context;
  BufferChecker checker;
  Use use;
  const Accumulator *accumulated;
};

Binder::Binder(const Model &model, std::span<const Tensor> tensors)
    : jobs_(model.tensors().size()) {
  last_.reserve(jobs_.size());
  by_address_.reserve(jobs_.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (model.tensors()[i].max_sparse_rows != 0)
      sparse_.try_emplace(i, model.tensors()[i], tensors[i]);
  }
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

  Job &job = jobs_[list_.jobs.size()];
  job = {.tensor = &tensor,
         .params = buffers.params,
         .grads = is_given ? buffers.grads : tensor.accumulated.data,
         .count = tensor.size,
         .first_chunk = tensor.first_chunk,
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
  if (buffers.rows != nullptr) gather_rows(request.context, job, buffers);
  append(job);
}

void Binder::append(Job &job) {
  constexpr std::size_t kJobOverhead = 64;  // what a job costs beyond its elements, in elements
  const Tensor &tensor = *job.tensor;
  job.kernels =
      job.grad_format == tensor.grad_format ? &tensor.kernels : &tensor.own_gradient_kernels;
  job.way = way_of(job);
  job.start = list_.work;
  list_.jobs = {jobs_.data(), &job + 1};
  list_.work[kReading] += job.count + kJobOverhead;
  if (job.way == Job::Way::whole_to_all) {
    list_.has_whole_to_all = true;
  } else {
    list_.work[kUpdating] += job.count + kJobOverhead;
  }
}

const JobList &Binder::bind_anew(const Context &context, const BufferList &list, Use use,
                                 const Accumulator *accumulated) {
  Request request = begin(context, use, accumulated);
  request.checker.for_each(list, [&](std::size_t i, const Buffers &b) { add(request, i, b); });
  if (use == Use::both && list.count > 1) check_untied(context.model, list_.jobs);
  if (may_repeat(list, use, accumulated)) {
    last_.resize(list.count);
    std::memcpy(last_.data(), list.data, list.count * sizeof(Buffers));
  }
  return list_;
}

const JobList &Binder::bind_one(const Context &context, std::size_t tensor, const Buffers &buffers,
                                Use use, const Accumulator *accumulated) {
  context.model.check_tensor(tensor);
  Request request = begin(context, use, accumulated);
  add(request, tensor, request.checker.checked(tensor, buffers));
  return list_;
}

Binder::Request Binder::begin(const Context &context, Use use, const Accumulator *accumulated) {
  forget();
  list_ = {};
  return {context, {context.model, context.tensors, use}, use, accumulated};
}

void Binder::gather_rows(const Context &context, Job &job, const Buffers &buffers) {
  SparseRows &sparse = sparse_.at(job.index);
  sparse.gather(context.model.tensors()[job.index], *job.tensor, buffers, context.kernels,
                context.team);
  job.sparse = &sparse;
  job.grads = sparse.values();
  job.grad_format = job.tensor->arithmetic();
  job.count = sparse.rows().size() * job.tensor->grid.width;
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
