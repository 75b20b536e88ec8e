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

// The most sparse rows in a block, and the most elements if they are shorter than a vector.
inline constexpr std::size_t kMostSparseRows = 512;
inline constexpr std::size_t kShortRowBlock = 1024;

// Whole rows, or one that is then taken in chunks.
inline std::size_t rows_in_chunk(std::size_t width) {
  return std::max<std::size_t>(1, kChunk / width);
}

// Rows of the gradient, from `position` on. They fit a chunk, unless there is only one.
struct RowBlock {
  std::size_t position;
  std::size_t rows;
  const std::int64_t *scattered = nullptr;  // which of the tensor's they are, if not the same

  // For these columns, which are all of them unless there is one row.
  [[nodiscard]] KernelArgs args(const Job &job, std::size_t column, std::size_t columns) const;
};

void prefetch_rows(const Job &job, std::span<const std::int64_t> rows);

// Calls work(block) on the rows that begin in this range of the gradient.
template <class Work>
void for_each_row_block(const Job &job, std::size_t begin, std::size_t count, const Work &work) {
  const std::size_t width = job.tensor->plan.matrices.columns;
  const std::size_t end = divide_up(begin + count, width);
  std::size_t step = rows_in_chunk(width);
  // The hardware follows a walk through much of the table, and overlaps the misses of short rows.
  bool fetches = false;
  if (job.sparse != nullptr) {
    constexpr std::size_t kFetchedRows = 8;
    const bool is_short = width < kMaxLanes;
    fetches = !is_short && !(job.sparse->is_sorted() && 2 * job.count > job.tensor->size);
    step = std::min(is_short ? kShortRowBlock / width : step,
                    fetches ? kFetchedRows : kMostSparseRows);
  }
  for (std::size_t position = divide_up(begin, width); position < end; position += step) {
    if (fetches) {
      const std::size_t ahead = std::min(position + 2 * step, end);
      prefetch_rows(job, job.sparse->rows().subspan(ahead, std::min(step, end - ahead)));
    }
    work(RowBlock{position, std::min(step, end - position),
                  job.sparse == nullptr ? nullptr : &job.sparse->rows()[position]});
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
