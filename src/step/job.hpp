// A step is a list of jobs, one for each tensor that moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "model/model.hpp"
#include "platform/team.hpp"
#include "state/tensor.hpp"
#include "step/peers.hpp"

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

// The two passes weigh jobs differently.
enum Sweep : std::uint8_t { kReading, kUpdating };

// Its pointers are the caller's, and are good only during a call that passes them.
struct Job {
  // How its update is given to threads.
  enum class Way : std::uint8_t { in_pieces, whole_to_one, whole_to_all };

  const Tensor *tensor;
  void *params;
  const void *grads;
  std::size_t count;         // of the gradient
  const SparseRows *sparse;  // the rows that `grads` holds; null if it is dense
  const RuleKernels *kernels;
  const Cohort *cohort;
  std::array<std::size_t, 2> start;  // by Sweep: the work in the jobs before it
  // Copied from the tensor, so that a loop over many jobs reads one array.
  std::size_t first_chunk;
  std::uint32_t index;
  std::uint32_t group;
  Format grad_format;
  Way way;

  [[nodiscard]] const void *grads_at(std::size_t element) const {
    return view_of(grads, grad_format).at(element);
  }
};

struct JobList {
  std::span<Job> jobs;
  std::array<std::size_t, 2> work;  // by Sweep
  bool has_whole_to_all;
};

// Shares the jobs' elements among the team and calls work(job, begin, count) on each piece. Pieces
// are cut between chunks, so no result depends on the number of threads.
template <class Work>
void for_each_piece(const JobList &list, Sweep sweep, const Team &team, const Work &work) {
  if (team.is_serial(list.work[sweep])) {
    for (const Job &job : list.jobs) {
      if (job.count != 0) work(job, std::size_t{0}, job.count);
    }
    return;
  }
  const auto start_of = [sweep](const Job &job) { return job.start[sweep]; };
  team.share(list.work[sweep], list.work[sweep], [&](std::size_t from, std::size_t to) {
    auto job = list.jobs.begin();
    if (from != 0) job = std::ranges::upper_bound(list.jobs, from, {}, start_of) - 1;
    for (; job != list.jobs.end() && start_of(*job) < to; ++job) {
      const std::size_t start = start_of(*job);
      const std::size_t begin = from > start ? round_up(from - start, kChunk) : 0;
      const std::size_t end = std::min(job->count, round_up(to - start, kChunk));
      if (begin < end) work(*job, begin, end - begin);
    }
  });
}

}  // namespace optstep
