#include "optimizer/row_passes.hpp"

#include <algorithm>

#include "optimizer/patches.hpp"
#include "optimizer/sparse_rows.hpp"

namespace optstep {
namespace {

// Rows that are neighbours in the tensor and in the gradient, where they begin at `position`.
template <class T>
void update_adjacent_rows(const Context &context, const Job &job, std::size_t row, std::size_t rows,
                          std::size_t position) {
  const Tensor &tensor = *job.tensor;
  const std::size_t width = tensor.grid.width;
  const auto run_over = [&](const Patch &patch) {
    Run run =
        run_of(job, job.cohort->launch, position * width + patch.column, rows * patch.columns);
    run.begin = row * width + patch.column;
    return run;
  };
  if (tensor.scope != Scope::rows) return job.kernels->update(run_over({row, rows, 0, width}));

  const Loops<T> &loops = context.kernels.in<T>();
  T *sums = values_of<T>(tensor.storage.slots[kRowSlot]) + row;
  Tile<T> tile;
  for_each_patch(row, rows, width, [&](const Patch &patch) {
    loops.add_row_squares(gradient_of(job, run_over(patch), tile), rows, patch.columns,
                          1 / static_cast<T>(width), sums);
  });
  for_each_patch(row, rows, width, [&](const Patch &patch) {
    Run run = run_over(patch);
    loops.outer_product(sums, nullptr, {rows, patch.columns}, 0, run.count, tile.data());
    run.factors = tile.data();
    job.kernels->update(run);
  });
}

// Sparse rows are scattered, so the hardware cannot see them coming.
void prefetch_row(const Job &job, std::size_t row) {
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kMostBytes = 8 * kLine;
  const Storage &storage = job.tensor->storage;
  const std::size_t width = job.tensor->grid.width;
  const auto prefetch = [&](const Array &array, std::size_t count) {
    if (array.data == nullptr) return;
    const std::size_t bytes = std::min(kMostBytes, count * size_of(array.format));
    for (std::size_t i = 0; i < bytes; i += kLine) __builtin_prefetch(array.at(row * count) + i, 1);
    __builtin_prefetch(array.at(row * count) + bytes - 1, 1);
    asm volatile("");  // GCC drops calls to a function that only prefetches
  };
  prefetch({job.params, storage.param_format}, width);
  prefetch(storage.master, width);
  for (std::size_t s = 0; s < kMaxSlots; ++s) {
    prefetch(storage.slots.at(s), (storage.present >> s & 1U) != 0 ? width : 1);
  }
}

}  // namespace

template <class T>
void update_rows(const Context &context, const Job &job) {
  constexpr std::size_t kRowsAhead = 16;
  const std::size_t width = job.tensor->grid.width;
  context.team.share(job.count / width, job.count, [&](std::size_t begin, std::size_t end) {
    if (job.sparse != nullptr) {
      const std::span<const std::size_t> rows = job.sparse->rows();
      for (std::size_t position = begin; position < end; ++position) {
        if (position + kRowsAhead < end) prefetch_row(job, rows[position + kRowsAhead]);
        update_adjacent_rows<T>(context, job, rows[position], 1, position);
      }
      return;
    }
    for (std::size_t row = begin; row < end; row += rows_in_tile(width)) {
      update_adjacent_rows<T>(context, job, row, std::min(end - row, rows_in_tile(width)), row);
    }
  });
}

template void update_rows<float>(const Context &, const Job &);
template void update_rows<double>(const Context &, const Job &);

}  // namespace optstep
