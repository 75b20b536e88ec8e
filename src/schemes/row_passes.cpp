#include "schemes/row_passes.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "schemes/row_tiles.hpp"
#include "step/sparse_rows.hpp"

namespace optstep {
namespace {

// Sparse rows that are fetched, and then updated, together.
constexpr std::size_t kSparseBatch = 8;

// Rows of the gradient, from `position` on. They fit a tile, unless there is only one.
struct Batch {
  std::size_t position;
  std::size_t rows;
  const std::size_t *scattered = nullptr;  // which of the tensor's they are, if not the same
};

Run run_over(const Job &job, const Batch &batch, std::size_t column, std::size_t columns) {
  const std::size_t width = job.tensor->grid.width;
  Run run = run_of(job, job.cohort->launch, batch.position * width + column, batch.rows * columns);
  if (batch.scattered == nullptr) return run;
  if (batch.rows == 1) {
    run.begin = *batch.scattered * width + column;
    return run;
  }
  run.begin = 0;
  run.count = width;
  run.rows = batch.scattered;
  run.row_count = batch.rows;
  return run;
}

// For the scope `rows`: adds each row's mean g^2 to its entry of `sums`, which then scales its
// step.
template <class T>
void update_with_sums(const Context &context, const Job &job, const Batch &batch, T *sums) {
  const Loops<T> &loops = context.kernels.in<T>();
  const std::size_t width = job.tensor->grid.width;
  Tile<T> tile;
  for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
    loops.add_row_squares(gradient_of(job, run_over(job, batch, column, columns), tile), batch.rows,
                          columns, 1 / static_cast<T>(width), sums);
  });
  for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
    loops.outer_product(sums, nullptr, {batch.rows, columns}, 0, batch.rows * columns, tile.data());
    Run run = run_over(job, batch, column, columns);
    run.factors = tile.data();
    job.kernels->update(run);
  });
}

template <class T>
void update_scattered(const Context &context, const Job &job, const Batch &batch) {
  const Tensor &tensor = *job.tensor;
  if (tensor.scope != Scope::rows)
    return job.kernels->update(run_over(job, batch, 0, tensor.grid.width));
  T *state = values_of<T>(tensor.storage.slots[kRowSlot]);
  std::array<T, kSparseBatch> sums;
  for (std::size_t i = 0; i < batch.rows; ++i) sums[i] = state[batch.scattered[i]];
  update_with_sums(context, job, batch, sums.data());
  for (std::size_t i = 0; i < batch.rows; ++i) state[batch.scattered[i]] = sums[i];
}

// The hardware cannot see scattered rows coming, though it does follow a long one.
void prefetch_rows(const Job &job, std::span<const std::size_t> rows) {
  constexpr std::size_t kMostBytes = 8 * kCacheLine;
  const Storage &storage = job.tensor->storage;
  const std::size_t width = job.tensor->grid.width;
  const auto prefetch = [&](const Array &array, std::size_t count) {
    if (array.data == nullptr) return;
    const std::size_t stride = count * size_of(array.format);
    const std::size_t bytes = std::min(kMostBytes, stride);
    for (const std::size_t row : rows) {
      const std::byte *start = array.at(0) + row * stride;
      for (std::size_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(start + i, 1);
      __builtin_prefetch(start + bytes - 1, 1);
    }
    asm volatile("");  // GCC drops calls to a function that only prefetches
  };
  prefetch({job.params, storage.param_format}, width);
  prefetch(storage.master, width);
  for (std::size_t s = 0; s < kMaxSlots; ++s) {
    prefetch(storage.slots.at(s), (storage.present >> s & 1U) != 0 ? width : 1);
  }
}

template <class T>
void update_sparse(const Context &context, const Job &job, std::size_t begin, std::size_t end) {
  const std::size_t step = std::min(kSparseBatch, rows_in_tile(job.tensor->grid.width));
  const auto rows_from = [&](std::size_t position) {
    position = std::min(position, end);
    return job.sparse->rows().subspan(position, std::min(step, end - position));
  };
  for (std::size_t position = begin; position < end; position += step) {
    prefetch_rows(job, rows_from(position + 2 * step));
    const std::span<const std::size_t> rows = rows_from(position);
    update_scattered<T>(context, job, {position, rows.size(), rows.data()});
  }
}

}  // namespace

template <class T>
void update_rows(const Context &context, const Job &job) {
  const std::size_t width = job.tensor->grid.width;
  context.team.share(job.count / width, job.count, [&](std::size_t begin, std::size_t end) {
    if (job.sparse != nullptr) return update_sparse<T>(context, job, begin, end);
    T *sums = values_of<T>(job.tensor->storage.slots[kRowSlot]);
    for (std::size_t row = begin; row < end; row += rows_in_tile(width)) {
      update_with_sums(context, job, {row, std::min(end - row, rows_in_tile(width))}, sums + row);
    }
  });
}

template void update_rows<float>(const Context &, const Job &);
template void update_rows<double>(const Context &, const Job &);

}  // namespace optstep
