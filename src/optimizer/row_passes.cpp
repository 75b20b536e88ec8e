#include "optimizer/row_passes.hpp"

#include <algorithm>
#include <cstdint>

#include "optimizer/passes.hpp"
#include "optimizer/sparse_rows.hpp"

namespace optstep {
namespace {

template <class T>
T *values_of(const Array &array) {
  return static_cast<T *>(array.data);
}

// As many whole rows as fit a tile, or a piece of one row that does not.
struct Patch {
  std::size_t row;
  std::size_t rows;
  std::size_t column;
  std::size_t columns;
};

std::size_t rows_in_tile(std::size_t width) { return std::max<std::size_t>(1, kChunk / width); }

template <class Visit>
void for_each_patch(std::size_t row, std::size_t rows, std::size_t width, const Visit &visit) {
  for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
    visit(Patch{row, rows, column, columns});
  });
}

// g as the rule sees it: the caller's own buffer if nothing is done to it, otherwise `tile`.
template <class T>
const T *gradient_of(const Job &job, Run run, Tile<T> &tile) {
  if (!run.launch->adjusts_gradient && run.grad_format == kFormatOf<T> &&
      reinterpret_cast<std::uintptr_t>(run.grads) % sizeof(T) == 0) {
    return static_cast<const T *>(run.grads);
  }
  run.terms = {tile.data()};
  job.kernels->gradient(run);
  return tile.data();
}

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

// The row and column means of this step's g^2, into the scratch. A unit is one band of one matrix.
template <class T>
void measure_bands(const Context &context, const Job &job, const Launch &launch, std::size_t first,
                   std::size_t last) {
  const Tensor &tensor = *job.tensor;
  const Loops<T> &loops = context.kernels.in<T>();
  const std::size_t height = tensor.grid.height;
  const std::size_t width = tensor.grid.width;
  const auto first_row = [&](std::size_t unit) { return unit * height / tensor.bands; };
  T *row_means = values_of<T>(tensor.row_scratch);
  T *column_means = values_of<T>(tensor.column_scratch);
  std::fill(row_means + first_row(first), row_means + first_row(last), 0);
  std::fill(column_means + first * width, column_means + last * width, 0);

  const std::size_t batch = rows_in_tile(height * width);  // small matrices share a tile
  Tile<T> tile;
  for (std::size_t unit = first; unit < last; unit += batch) {
    const std::size_t end = first_row(std::min(last, unit + batch));
    for (std::size_t row = first_row(unit); row < end; row += rows_in_tile(width)) {
      const std::size_t rows = std::min(end - row, rows_in_tile(width));
      for_each_patch(row, rows, width, [&](const Patch &patch) {
        const T *g = gradient_of(
            job, run_of(job, launch, row * width + patch.column, rows * patch.columns), tile);
        loops.add_row_squares(g, rows, patch.columns, 1 / static_cast<T>(width), row_means + row);
        loops.add_column_squares(g, rows, {height, patch.columns}, 1 / static_cast<T>(height),
                                 column_means + unit * width + patch.column, width);
      });
    }
  }
}

// Blends one matrix's means into its state, and leaves each row's share of the whole in the
// scratch.
template <class T>
void blend_means(const Tensor &tensor, const Coefficients<T> &k, std::size_t matrix) {
  const auto [height, width] = tensor.grid;
  const T rate = k.rule[kMeanRate];
  const auto blend = [rate](T &average, T x) {
    return average = saturated(average - rate * average + rate * x);
  };
  T *column_means = values_of<T>(tensor.column_scratch) + matrix * tensor.bands * width;
  for (std::size_t band = 1; band < tensor.bands; ++band) {
    for (std::size_t j = 0; j < width; ++j) column_means[j] += column_means[band * width + j];
  }
  T *columns = values_of<T>(tensor.storage.slots[kColumnSlot]) + matrix * width;
  for (std::size_t j = 0; j < width; ++j) blend(columns[j], column_means[j]);

  T *row_means = values_of<T>(tensor.row_scratch) + matrix * height;
  T *rows = values_of<T>(tensor.storage.slots[kRowSlot]) + matrix * height;
  const double weight = 1 / static_cast<double>(height);
  double mean = 0;
  for (std::size_t i = 0; i < height; ++i) mean += weight * blend(rows[i], row_means[i]);
  const double inverse = 1 / std::max<double>(mean, k.rule[kMeanFloor]);
  for (std::size_t i = 0; i < height; ++i) row_means[i] = static_cast<T>(rows[i] * inverse);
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

template <class T>
void update_factors(const Context &context, const Job &job, const Launch &launch) {
  const Tensor &tensor = *job.tensor;
  context.team.share(tensor.matrices() * tensor.bands, tensor.size,
                     [&](std::size_t first, std::size_t last) {
                       measure_bands<T>(context, job, launch, first, last);
                     });
  context.team.share(tensor.matrices(), tensor.size, [&](std::size_t first, std::size_t last) {
    for (std::size_t matrix = first; matrix < last; ++matrix)
      blend_means(tensor, launch.in<T>(), matrix);
  });
}

template <class T>
void estimate_squares(const Context &context, const Tensor &tensor, std::size_t begin,
                      std::size_t count, T *out) {
  context.kernels.in<T>().outer_product(values_of<T>(tensor.row_scratch),
                                        values_of<T>(tensor.storage.slots[kColumnSlot]),
                                        tensor.grid, begin, count, out);
}

template void update_rows<float>(const Context &, const Job &);
template void update_rows<double>(const Context &, const Job &);
template void update_factors<float>(const Context &, const Job &, const Launch &);
template void update_factors<double>(const Context &, const Job &, const Launch &);
template void estimate_squares(const Context &, const Tensor &, std::size_t, std::size_t, float *);
template void estimate_squares(const Context &, const Tensor &, std::size_t, std::size_t, double *);

}  // namespace optstep
