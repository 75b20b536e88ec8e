// Taking a gradient a few rows at a time, whether it is dense or sparse.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/chunk.hpp"
#include "step/context.hpp"
#include "step/job.hpp"
#include "step/sparse_rows.hpp"

namespace optstep::schemes {

// Sparse rows that are fetched, and then updated, together.
inline constexpr std::size_t kSparseBlock = 8;

// Whole rows, or one that is then taken in chunks.
inline std::size_t rows_in_chunk(std::size_t width) {
  return std::max<std::size_t>(1, kChunk / width);
}

// Rows of the gradient, from `position` on. They fit a chunk, unless there is only one.
struct RowBlock {
  std::size_t position;
  std::size_t rows;
  const std::size_t *scattered = nullptr;  // which of the tensor's they are, if not the same

  // For these columns, which are all of them unless there is one row.
  [[nodiscard]] KernelArgs args(const Job &job, std::size_t column, std::size_t columns) const;
};

void prefetch_rows(const Job &job, std::span<const std::size_t> rows);

// Calls work(block) on the rows that begin in this range of the gradient.
template <class Work>
void for_each_row_block(const Job &job, std::size_t begin, std::size_t count, const Work &work) {
  const std::size_t width = job.tensor->plan.matrices.columns;
  const std::size_t end = divide_up(begin + count, width);
  const std::size_t step =
      job.sparse == nullptr ? rows_in_chunk(width) : std::min(kSparseBlock, rows_in_chunk(width));
  for (std::size_t position = divide_up(begin, width); position < end; position += step) {
    RowBlock block{position, std::min(step, end - position)};
    if (job.sparse != nullptr) {
      const std::size_t ahead = std::min(position + 2 * step, end);
      prefetch_rows(job, job.sparse->rows().subspan(ahead, std::min(step, end - ahead)));
      block.scattered = &job.sparse->rows()[position];
    }
    work(block);
  }
}

// g as the rule sees it: the caller's own memory if nothing is done to it, otherwise `buffer`.
template <class T>
const T *gradient_of(const Job &job, KernelArgs args, ChunkBuffer<T> &buffer) {
  if ((args.coefficients->features & kAdjustsGradient) == 0 && args.grad_format == kFormatOf<T> &&
      reinterpret_cast<std::uintptr_t>(args.grads) % sizeof(T) == 0) {
    return static_cast<const T *>(args.grads);
  }
  args.outputs = {buffer.data()};
  job.kernels->gradient(args);
  return buffer.data();
}

}  // namespace optstep::schemes
