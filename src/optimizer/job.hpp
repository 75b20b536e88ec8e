// A step is a list of jobs, one for each tensor that moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "optimizer/model.hpp"
#include "optimizer/peers.hpp"
#include "optimizer/team.hpp"
#include "optimizer/tensor.hpp"

namespace optstep {

// What every part of a step reads.
struct Context {
  const Model &model;
  const Kernels &kernels;
  std::span<const Tensor> tensors;
  Team team;
  Peers *peers = nullptr;
};

struct Cohort;
class SparseRows;

// Its pointers are the caller's, and are good only during the call that made it.
struct Job {
  const Tensor *tensor;
  void *params;
  const void *grads;
  std::size_t count;  // of the gradient
  std::uint32_t index;
  Format grad_format;
  const SparseRows *sparse = nullptr;  // the rows that `grads` holds, unless it is dense
  const Cohort *cohort = nullptr;
  std::size_t start = 0;  // the work in the jobs before it

  [[nodiscard]] const void *grads_at(std::size_t element) const {
    return view_of(grads, grad_format).at(element);
  }
  [[nodiscard]] const RuleKernels &kernels() const {
    return grad_format == tensor->grad_format ? tensor->kernels : tensor->own_gradient_kernels;
  }
};

// What a job costs beyond its elements, in elements.
inline constexpr std::size_t kJobOverhead = 64;

struct JobList {
  std::span<Job> jobs;
  std::size_t work;
};

// Shares the jobs' elements among the team and calls work(job, begin, count) on each piece. Pieces
// are cut between chunks, so no result depends on the number of threads.
template <class Work>
void for_each_piece(JobList list, const Team &team, const Work &work) {
  const std::span<const Job> jobs = list.jobs;
  if (jobs.empty()) return;
  team.share(list.work, list.work, [&](std::size_t from, std::size_t to) {
    const auto first =
        from == 0 ? jobs.begin() : std::ranges::upper_bound(jobs, from, {}, &Job::start) - 1;
    for (auto job = first; job != jobs.end() && job->start < to; ++job) {
      const std::size_t begin = from > job->start ? round_up(from - job->start, kChunk) : 0;
      const std::size_t end = std::min(job->count, round_up(to - job->start, kChunk));
      if (begin < end) work(*job, begin, end - begin);
    }
  });
}

}  // namespace optstep
