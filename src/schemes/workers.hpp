// How tensors and their matrices get threads and scratch.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <span>

#include "linalg/algebra.hpp"
#include "platform/compiler.hpp"
#include "step/context.hpp"
#include "step/job.hpp"

namespace optstep::schemes {

// The threads and the scratch that a tensor or a matrix has to itself.
struct Workers {
  const Kernels &kernels;
  Team team;
  std::span<std::byte> memory;

  [[nodiscard]] linalg::Scratch scratch() const { return linalg::Scratch(memory.data()); }
  // The same threads, with what `taken` has left of the scratch.
  [[nodiscard]] Workers after(const linalg::Scratch &taken) const {
    return {kernels, team, memory.subspan(taken.bytes())};
  }

  template <class T>
  [[nodiscard]] linalg::Algebra<T> algebra() const {
    return {linalg::kernels_for(kernels.isa).in<T>(), team};
  }

  // How many threads could each have so much scratch.
  [[nodiscard]] std::size_t threads_with(std::size_t bytes) const {
    return std::min<std::size_t>(team.size(), memory.size() / std::max(bytes, kCacheLine));
  }

  // Calls work(item, workers) for each item below `count`, on one thread with `bytes` of scratch.
  // Threads take the next item as they come free. `elements` is as for Team::share.
  template <class Work>
  void one_to_a_thread(std::size_t count, std::size_t bytes, std::size_t elements,
                       const Work &work) const {
    std::atomic<std::size_t> next = 0;
    team.share(std::min(count, threads_with(bytes)), elements, [&](std::size_t slot, std::size_t) {
      const Workers own{kernels, Team(1), memory.subspan(slot * bytes, bytes)};
      for (std::size_t item = next++; item < count; item = next++) work(item, own);
    });
  }
};

// About what a step on these matrices costs, in the elements of Team::share.
inline std::size_t cost_of(const Matrices &stack) {
  // Each element takes part in a few products, whose depth is about a side of the matrix.
  return size_product(stack.count * stack.size_of_one(), 2 + (stack.rows + stack.columns) / 16);
}

// Calls work(index, workers) for each matrix of a stack. Each needs `bytes` of scratch.
template <class Work>
void for_each_matrix(const Matrices &stack, std::size_t bytes, const Workers &workers,
                     const Work &work) {
  if (stack.count > 1 && workers.threads_with(bytes) > 1) {
    return workers.one_to_a_thread(stack.count, bytes, cost_of(stack), work);
  }
  for (std::size_t index = 0; index < stack.count; ++index) work(index, workers);
}

// Calls work(job, workers) for each job that has elements. Small tensors go one to a thread, since
// their products are too short to share well. The others take the whole team in turn.
template <class Work>
void for_each_tensor(const Context &context, const JobList &list, const Work &work) {
  const auto is_small = [](const Job &job) { return job.tensor->plan.shared_scratch == 0; };
  const auto cost = [](const Job &job) { return cost_of(job.tensor->plan.matrices); };
  std::size_t total = 0;
  std::size_t dearest = 0;
  std::size_t bytes = 0;
  for (const Job &job : list.jobs) {
    if (job.count == 0 || !is_small(job)) continue;
    total = size_sum(total, cost(job));
    dearest = std::max(dearest, cost(job));
    bytes = std::max(bytes, job.tensor->plan.thread_scratch);
  }
  // Threads would stand idle beside a tensor that is most of the work.
  const auto takes_team = [&](const Job &job) {
    return !is_small(job) || cost(job) > total / 3 * 2;
  };

  const Workers all{context.kernels, context.team, context.store.shared_scratch()};
  for (const Job &job : list.jobs) {
    if (job.count != 0 && takes_team(job)) work(job, all);
  }
  // The list is gone through twice, so that cheap tensors come last and even out the threads.
  const std::size_t jobs = list.jobs.size();
  all.one_to_a_thread(2 * jobs, bytes, total, [&](std::size_t turn, const Workers &own) {
    const Job &job = list.jobs[turn % jobs];
    const bool is_dear = cost(job) > dearest / 4 * 3;
    if (job.count != 0 && !takes_team(job) && is_dear == (turn < jobs)) work(job, own);
  });
}

}  // namespace optstep::schemes
