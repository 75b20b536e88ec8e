// The passes of the schemes that sum a rule's terms before they update. T is float or double.
#pragma once

#include <array>
#include <cstddef>

#include "base/chunk.hpp"
#include "step/context.hpp"
#include "step/job.hpp"

namespace optstep::schemes {

// A `supply` is called as supply(begin, count, buffer), and returns a chunk's input.
inline constexpr auto kNoInput = [](std::size_t, std::size_t, const void *) { return nullptr; };

// Leaves a sum of each term for each chunk in the range. `sum` is one of Loops' two.
template <class T, class Supply>
void sum_terms(const Job &job, const Coefficients &coefficients, decltype(Loops<T>::sum) sum,
               std::size_t begin, std::size_t count, const Supply &supply) {
  std::array<ChunkBuffer<T>, 2> terms;
  for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
    KernelArgs args = job.args(coefficients, first, length);
    // A kernel reads each input before it writes the term that takes its place.
    args.input = supply(first, length, terms[0].data());
    args.outputs = {terms[0].data(), terms[1].data()};
    job.kernels->terms(args);
    for (std::size_t term = 0; term < terms.size(); ++term) {
      sum(terms[term].data(), kFormatOf<T>, length, job.tensor->chunk_sums(term) + first / kChunk);
    }
  });
}

inline double total_of(const Tensor &tensor, std::size_t term) {
  return sum_of_chunks(tensor.chunk_sums(term), tensor.size);
}

// Sums the squares of the terms over one tensor, and returns the coefficients for its update.
template <class T, class Supply>
Coefficients prepare_with_norms(const Context &context, const Job &job, const Supply &supply) {
  StepFacts facts = job.cohort->facts(*job.tensor);
  Coefficients coefficients;
  job.cohort->prepare(facts, coefficients);
  context.team.share_chunks(job.count, [&](std::size_t begin, std::size_t count) {
    sum_terms<T>(job, coefficients, context.kernels.in<T>().sum_squares, begin, count, supply);
  });
  facts.sums = {total_of(*job.tensor, 0), total_of(*job.tensor, 1)};
  job.cohort->prepare(facts, coefficients);
  return coefficients;
}

}  // namespace optstep::schemes
