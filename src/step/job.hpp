// A step is a list of jobs, one for each tensor that moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "platform/team.hpp"
#include "state/tensor.hpp"
#include "step/cohort.hpp"

namespace optstep {

class SparseRows;

// Its pointers are the caller's, and are good only during a call that passes them.
struct Job {
  const Tensor *tensor;
  void *params;
  const void *grads;
  std::size_t count;         // of the gradient
  const SparseRows *sparse;  // the rows that `grads` holds; null if it is dense
  const RuleKernels *kernels;
  Cohort *cohort;
  std::size_t start;  // the work in the jobs before it in its list
  // Copied from the tensor, so that a loop over many jobs reads one array.
  double *numbers;
  double *chunk_sums;
  std::uint32_t index;
  std::uint32_t group;
  Format grad_format;

  [[nodiscard]] const void *grads_at(std::size_t element) const {
    return view_of(grads, grad_format).at(element);
  }

  // For a range of the gradient. For sparse rows, the caller then sets `begin`.
  [[nodiscard]] KernelArgs args(const Coefficients &coefficients, std::size_t begin,
                                std::size_t length) const {
    return {.storage = &tensor->storage,
            .coefficients = &coefficients,
            .params = params,
            .grads = grads_at(begin),
            .grad_format = grad_format,
            .begin = begin,
            .count = length};
  }

  // Whether one tensor alone is work enough for several threads.
  [[nodiscard]] bool is_large() const { return tensor->size >= 2 * Team::kMinShare; }
};

// In the order of the tensors, except that a scheme gets its large indivisible tensors last.
struct JobList {
  std::span<Job> jobs;
  std::size_t work = 0;  // in elements

  // Takes in the job that follows its last in memory.
  void extend(Job &job) {
    constexpr std::size_t kJobOverhead = 64;  // what a job costs beyond its elements
    job.start = work;
    work += job.count + kJobOverhead;
    jobs = {&job - jobs.size(), &job + 1};
  }
};

// For a list in the order of the tensors.
template <class Visit>
void for_each_tensor_without_job(std::size_t tensors, const JobList &list, const Visit &visit) {
  if (list.jobs.size() == tensors) return;
  auto job = list.jobs.begin();
  for (std::size_t index = 0; index < tensors; ++index) {
    if (job != list.jobs.end() && job->index == index) {
      ++job;
    } else {
      visit(index);
    }
  }
}

// Runs a kernel over a dense job. `input` and `output` are whole vectors long, or null.
template <class T = float>
void run_kernel(Kernel kernel, const Job &job, const Coefficients &coefficients, const Team &team,
                const T *input = nullptr, T *output = nullptr) {
  team.share_chunks(job.count, [&](std::size_t begin, std::size_t count) {
    KernelArgs args = job.args(coefficients, begin, count);
    if (input != nullptr) args.input = input + begin;
    if (output != nullptr) args.outputs = {output + begin};
    kernel(args);
  });
}

// Shares the jobs' elements among the team and calls work(job, begin, count) on each piece. Pieces
// are cut between chunks, so no result depends on the number of threads. An element is `cost` times
// the work that it is in an elementwise step.
template <class Work>
void for_each_piece(const JobList &list, const Team &team, const Work &work, std::size_t cost = 1) {
  const std::size_t effort = std::min(list.work, SIZE_MAX / cost) * cost;
  if (team.is_serial(effort)) {
    for (const Job &job : list.jobs) {
      if (job.count != 0) work(job, 0UZ, job.count);
    }
    return;
  }
  team.share(list.work, effort, [&](std::size_t from, std::size_t to) {
    auto job = list.jobs.begin();
    if (from != 0) job = std::ranges::upper_bound(list.jobs, from, {}, &Job::start) - 1;
    for (; job != list.jobs.end() && job->start < to; ++job) {
      const std::size_t begin = from > job->start ? round_up(from - job->start, kChunk) : 0;
      const std::size_t end = std::min(job->count, round_up(to - job->start, kChunk));
      if (begin < end) work(*job, begin, end - begin);
    }
  });
}

// Calls work(job) on each indivisible job that has elements. Small ones go one to a thread. Large
// ones go in turn, for `work` to share among the team.
template <class Work>
void for_each_job(const JobList &list, const Team &team, const Work &work) {
  const auto large =
      std::ranges::partition_point(list.jobs, [](const Job &job) { return !job.is_large(); });
  const JobList small{{list.jobs.begin(), large},
                      large == list.jobs.end() ? list.work : large->start};
  for_each_piece(small, team, [&](const Job &job, std::size_t begin, std::size_t /*count*/) {
    if (begin == 0) work(job);
  });
  std::for_each(large, list.jobs.end(), work);
}

}  // namespace optstep
