// What the schemes for whole matrices have in common: how they read a tensor as a stack of
// matrices, and how tensors and matrices get their threads and scratch.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <span>

#include "base/chunk.hpp"
#include "linalg/algebra.hpp"
#include "schemes/matrix_reading.hpp"
#include "step/context.hpp"
#include "step/job.hpp"

namespace optstep::schemes {

// Room for all of a tensor's elements, as a kernel's input or output.
template <class T>
T *take_elements(linalg::Scratch &scratch, std::size_t count) {
  return scratch.take<T>(round_up(count, kMaxLanes));
}

// Matrix `index` of a stack, as it lies in memory: transposed if the stack is column-major.
template <class T>
linalg::Matrix<T> matrix_in(T *elements, const Matrices &stack, std::size_t index) {
  T *const first = elements + index * stack.size_of_one();
  if (stack.is_column_major) return {first, stack.columns, stack.rows};
  return {first, stack.rows, stack.columns};
}

// A plan with scratch for the tensor, and for each matrix that is being worked on.
TensorPlan plan_matrices(const Scheme &scheme, const TensorSpec &tensor, const Matrices &stack,
                         std::size_t tensor_bytes, std::size_t matrix_bytes);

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
std::size_t cost_of(const Matrices &stack);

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
    total += cost(job);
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

// Runs a kernel over a dense job. `input` and `output` are from take_elements, or null.
template <class T>
void run_kernel(Kernel kernel, const Job &job, const Coefficients &coefficients, const Team &team,
                const T *input, T *output) {
  team.share_chunks(job.count, [&](std::size_t begin, std::size_t count) {
    KernelArgs args = job.args(coefficients, begin, count);
    if (input != nullptr) args.input = input + begin;
    if (output != nullptr) args.outputs = {output + begin};
    kernel(args);
  });
}

// The Frobenius norm of consecutive elements. `sums` is room for one double for each chunk.
template <class T>
double norm_of(const Workers &workers, std::span<const T> values, double *sums) {
  workers.team.share_chunks(values.size(), [&](std::size_t begin, std::size_t count) {
    workers.kernels.in<T>().sum_squares(&values[begin], kFormatOf<T>, count, sums + begin / kChunk);
  });
  double total = 0;
  for (const double sum : std::span(sums, divide_up(values.size(), kChunk))) total += sum;
  return std::sqrt(total);
}

}  // namespace optstep::schemes
