// The passes over one tensor. Every rule with sums works the same way: a survey that changes
// nothing maps elements to terms, those are summed in a fixed order, and the update follows.
#pragma once

#include <array>
#include <cstddef>

#include "step/cohort.hpp"
#include "step/job.hpp"

namespace optstep {

using Sums = std::array<double, 2>;

// Memory that surveys work in.
struct Workspace {
  Sums *chunk_sums;  // from Tensor::first_chunk
  void *matrix;
};

inline Run run_of(const Job &job, const Launch &launch, std::size_t begin, std::size_t count) {
  return {.storage = &job.tensor->storage,
          .launch = &launch,
          .params = job.params,
          .grads = job.grads_at(begin),
          .grad_format = job.grad_format,
          .begin = begin,
          .count = count};
}

// Starts the tensor's unfilled copies of the weights from the parameters.
void fill_copies(const Context &context, const Job &job, std::size_t begin, std::size_t count);

// Surveys whole chunks into the workspace; total_of then adds them up.
void survey(const Context &context, const Workspace &workspace, const Job &job, std::size_t begin,
            std::size_t count);
Sums total_of(const Workspace &workspace, const Tensor &tensor);

// All the passes of a job whose elements cannot be updated apart: one with sparse rows, or with a
// scope other than `element` and `group`.
void update_whole(const Context &context, const Workspace &workspace, const Job &job);

}  // namespace optstep
