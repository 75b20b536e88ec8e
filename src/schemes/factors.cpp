#include "schemes/factors.hpp"

#include <algorithm>
#include <array>

#include "schemes/row_tiles.hpp"

namespace optstep {
namespace {

template <std::size_t Side>
struct Square {
  static constexpr std::size_t height = Side;
  static constexpr std::size_t width = Side;
};

// Calls body(grid), with constant sides for the commonest convolutions so that its loops unroll.
template <class Body>
void with_sides(Grid grid, const Body &body) {
  if (grid.height == 1 && grid.width == 1) return body(Square<1>{});
  if (grid.height == 3 && grid.width == 3) return body(Square<3>{});
  body(grid);
}

// The running means of a stack of matrices, and each row's share of its matrix's whole.
template <class T>
struct Factors {
  explicit Factors(const Tensor &tensor)
      : rows(values_of<T>(tensor.storage.slots[kRowSlot])),
        columns(values_of<T>(tensor.storage.slots[kColumnSlot])),
        shares(values_of<T>(tensor.row_scratch)) {}

  // Takes in one matrix's means of this step. `row_means` may be its `shares`.
  void blend(const Coefficients<T> &k, auto grid, std::size_t matrix, const T *row_means,
             const T *column_means) const {
    const auto move = [rate = k.rule[kMeanRate]](T &average, T x) {
      return average = saturated(average - rate * average + rate * x);
    };
    for (std::size_t j = 0; j < grid.width; ++j)
      move(columns[matrix * grid.width + j], column_means[j]);

    const std::size_t first = matrix * grid.height;
    const double weight = 1 / static_cast<double>(grid.height);
    double mean = 0;
    for (std::size_t i = 0; i < grid.height; ++i)
      mean += weight * move(rows[first + i], row_means[i]);
    const double inverse = 1 / std::max<double>(mean, k.rule[kMeanFloor]);
    for (std::size_t i = 0; i < grid.height; ++i)
      shares[first + i] = static_cast<T>(rows[first + i] * inverse);
  }

  T *rows;
  T *columns;
  T *shares;
};

// Small matrices from `first` on, whose gradients are at `g`. `k` is a copy, which no store
// aliases.
template <class T>
void update_small(Factors<T> factors, Coefficients<T> k, auto grid, std::size_t first,
                  std::size_t matrices, const T *g) {
  const T row_weight = 1 / static_cast<T>(grid.width);
  const T column_weight = 1 / static_cast<T>(grid.height);
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
    std::array<T, kSmallSide> row_means{};
    std::array<T, kSmallSide> column_means{};
    for (std::size_t i = 0; i < grid.height; ++i) {
      for (std::size_t j = 0; j < grid.width; ++j, ++g) {
        row_means[i] += row_weight * *g * *g;
        column_means[j] += column_weight * *g * *g;
      }
    }
    factors.blend(k, grid, first + matrix, row_means.data(), column_means.data());
  }
}

template <class T>
void estimate_small(Factors<T> factors, auto grid, std::size_t first, std::size_t matrices,
                    T *__restrict out) {
  for (std::size_t matrix = first; matrix < first + matrices; ++matrix) {
    for (std::size_t i = 0; i < grid.height; ++i) {
      for (std::size_t j = 0; j < grid.width; ++j) {
        *out++ =
            factors.shares[matrix * grid.height + i] * factors.columns[matrix * grid.width + j];
      }
    }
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
      for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
        const T *g =
            gradient_of(job, run_of(job, launch, row * width + column, rows * columns), tile);
        loops.add_row_squares(g, rows, columns, 1 / static_cast<T>(width), row_means + row);
        loops.add_column_squares(g, rows, {height, columns}, 1 / static_cast<T>(height),
                                 column_means + unit * width + column, width);
      });
    }
  }
}

template <class T>
void blend_bands(const Tensor &tensor, const Coefficients<T> &k, std::size_t matrix) {
  const auto [height, width] = tensor.grid;
  T *column_means = values_of<T>(tensor.column_scratch) + matrix * tensor.bands * width;
  for (std::size_t band = 1; band < tensor.bands; ++band) {
    for (std::size_t j = 0; j < width; ++j) column_means[j] += column_means[band * width + j];
  }
  const Factors<T> factors(tensor);
  factors.blend(k, tensor.grid, matrix, factors.shares + matrix * height, column_means);
}

}  // namespace

template <class T>
void update_factors(const Context &context, const Job &job, const Launch &launch) {
  const Tensor &tensor = *job.tensor;
  if (is_small(tensor.grid)) {
    const std::size_t size = tensor.grid.height * tensor.grid.width;
    return context.team.share(
        tensor.matrices(), tensor.size, [&](std::size_t first, std::size_t last) {
          Tile<T> tile;
          for (; first < last; first += rows_in_tile(size)) {
            const std::size_t matrices = std::min(last - first, rows_in_tile(size));
            const T *g = gradient_of(job, run_of(job, launch, first * size, matrices * size), tile);
            with_sides(tensor.grid, [&](auto grid) {
              update_small(Factors<T>(tensor), launch.in<T>(), grid, first, matrices, g);
            });
          }
        });
  }
  context.team.share(tensor.matrices() * tensor.bands, tensor.size,
                     [&](std::size_t first, std::size_t last) {
                       measure_bands<T>(context, job, launch, first, last);
                     });
  context.team.share(tensor.matrices(), tensor.size, [&](std::size_t first, std::size_t last) {
    for (std::size_t matrix = first; matrix < last; ++matrix)
      blend_bands(tensor, launch.in<T>(), matrix);
  });
}

template <class T>
void estimate_squares(const Context &context, const Tensor &tensor, std::size_t begin,
                      std::size_t count, T *out) {
  const Factors<T> factors(tensor);
  const auto estimate = [&](std::size_t from, std::size_t to) {
    context.kernels.in<T>().outer_product(factors.shares, factors.columns, tensor.grid, from,
                                          to - from, out + (from - begin));
  };
  // The whole matrices in the range, if they are small.
  const std::size_t size = tensor.grid.height * tensor.grid.width;
  const std::size_t first = divide_up(begin, size);
  const std::size_t last = (begin + count) / size;
  if (!is_small(tensor.grid) || first >= last) return estimate(begin, begin + count);
  estimate(begin, first * size);
  with_sides(tensor.grid, [&](auto grid) {
    estimate_small(factors, grid, first, last - first, out + (first * size - begin));
  });
  estimate(last * size, begin + count);
}

template void update_factors<float>(const Context &, const Job &, const Launch &);
template void update_factors<double>(const Context &, const Job &, const Launch &);
template void estimate_squares(const Context &, const Tensor &, std::size_t, std::size_t, float *);
template void estimate_squares(const Context &, const Tensor &, std::size_t, std::size_t, double *);

}  // namespace optstep
