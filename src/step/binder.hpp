// Turns the caller's buffers into jobs, refusing whatever a step could trip over.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <type_traits>
#include <vector>

#include "state/buffers.hpp"
#include "step/accumulator.hpp"
#include "step/context.hpp"
#include "step/job.hpp"
#include "step/sparse_rows.hpp"

namespace optstep {

struct Jobs {
  JobList all;
  std::span<const JobList> sorted;  // the same jobs; empty if `all` has but one scheme

  // For jobs that use the parameters.
  [[nodiscard]] std::span<const JobList> by_scheme() const {
    return sorted.empty() ? std::span(&all, all.jobs.empty() ? 0 : 1) : sorted;
  }
};

class Binder {
 public:
  // `tensors` may be empty if the model has no sparse rows, and no job is to be updated.
  Binder(const Model &model, std::span<const Tensor> tensors, bool accumulates);

  // The jobs last until the next call. With `accumulated`, its gradients stand in for the caller's.
  const Jobs &bind(const Context &context, const BufferList &list, Use use,
                   const Accumulator *accumulated) {
    return may_repeat(list, use, accumulated) && is_last(list)
               ? jobs_
               : bind_anew(context, list, use, accumulated);
  }
  const Jobs &bind_one(const Context &context, std::size_t tensor, const Buffers &buffers, Use use,
                       const Accumulator *accumulated);

  // For a tensor that is about to change its shape.
  void resize(std::size_t index, const TensorSpec &spec, bool accumulates);

  // For when a group freezes or thaws.
  void forget() noexcept { last_.clear(); }

 private:
  struct Request;

  [[nodiscard]] bool may_repeat(const BufferList &list, Use use,
                                const Accumulator *accumulated) const {
    return use == Use::both && accumulated == nullptr && sparse_.empty() &&
           list.stride <= sizeof(Buffers);
  }
  [[nodiscard]] bool is_last(const BufferList &list) const {
    static_assert(std::has_unique_object_representations_v<Buffers>);
    return list.stride == last_stride_ && list.count * list.stride == last_.size() &&
           !last_.empty() && std::memcmp(list.data, last_.data(), last_.size()) == 0;
  }
  Request begin(const Context &context, Use use, const Accumulator *accumulated);
  const Jobs &bind_anew(const Context &context, const BufferList &list, Use use,
                        const Accumulator *accumulated);
  void add(Request &request, std::size_t index, const Buffers &buffers);
  void take_rows(const Request &request, Job &job, const Buffers &buffers);
  void sort_by_scheme();
  void check_untied(const Model &model, std::span<const Job> jobs);

  // All at their full capacity from the start.
  std::vector<Job> in_order_;
  std::vector<Job> sorted_;  // these two are unused if all tensors have one list
  std::vector<JobList> lists_;
  Jobs jobs_{};
  // The buffers that jobs_ was made from, if it would be made the same again. Most callers pass the
  // same ones at each step, and jobs left as they are stay in the other threads' caches.
  std::vector<std::byte> last_;
  std::size_t last_stride_ = 0;
  std::vector<std::uint32_t> by_address_;  // of the jobs; it seldom changes from step to step
  std::map<std::size_t, SparseRows> sparse_;
};

}  // namespace optstep
