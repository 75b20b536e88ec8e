#include "schemes/factored.hpp"

#include <algorithm>
#include <array>

#include "schemes/rows.hpp"
#include "schemes/sums.hpp"
#include "schemes/tensor_sums.hpp"

namespace optstep::schemes {
namespace {

// Matrices no larger than this on either side, such as a convolution's kernels, are taken one by
// one without vectors, and need no scratch for their columns.
constexpr std::size_t kSmallSide = 7;

bool is_small(Matrices matrices) {
  return matrices.rows <= kSmallSide && matrices.columns <= kSmallSide;
}

// A matrix is cut into bands of rows with column sums of their own, so that threads can share it.
std::size_t bands_in(Matrices matrices) {
  constexpr std::size_t kMaxBands = 32;
  constexpr std::size_t kMinBandRows = 16;
  const std::size_t by_size = matrices.size_of_one() / Team::kMinShare;
  return std::clamp<std::size_t>(std::min(by_size, matrices.rows / kMinBandRows), 1, kMaxBands);
}

// The scratch holds a value for each row, and then a row for each band of each matrix.
std::size_t row_scratch(Matrices matrices) {
  return round_up(matrices.count * matrices.rows, kMaxLanes);
}
std::size_t band_scratch(Matrices matrices) {
  return is_small(matrices) ? 0 : matrices.count * bands_in(matrices) * matrices.columns;
}

template <std::size_t Side>
struct Square {
  static constexpr std::size_t rows = Side;
  static constexpr std::size_t columns = Side;
};

// Calls body(sides), with constant sides for the commonest convolutions so that its loops unroll.
template <class Body>
void with_sides(Matrices matrices, const Body &body) {
  if (matrices.rows == 1 && matrices.columns == 1) return body(Square<1>{});
  if (matrices.rows == 3 && matrices.columns == 3) return body(Square<3>{});
  body(matrices);
}

// The running means of a tensor's matrices. Loops take it by value, so that no store aliases it.
template <class T>
struct Means {
  Means(const Tensor &tensor, const FactoredParameters &parameters)
      : rows(values_of<T>(tensor.storage.slot(parameters.row_slot))),
        columns(values_of<T>(tensor.storage.slot(parameters.column_slot))),
        ratios(static_cast<T *>(tensor.memory.scratch)),
        bands(ratios + row_scratch(tensor.plan.matrices)),
        rate(static_cast<T>(parameters.rate)),
        floor(static_cast<T>(parameters.floor)) {}

  // Takes in one matrix's means of this step. `row_means` may be its `ratios`.
  void blend(auto sides, std::size_t matrix, const T *row_means, const T *column_means) const {
    const auto move = [by = rate](T &average, T x) {
      return average = saturated(average - by * average + by * x);
    };
    for (std::size_t j = 0; j < sides.columns; ++j)
      move(columns[matrix * sides.columns + j], column_means[j]);

    const std::size_t first = matrix * sides.rows;
    const double weight = 1 / static_cast<double>(sides.rows);
    double mean = 0;
    for (std::size_t i = 0; i < sides.rows; ++i)
      mean += weight * move(rows[first + i], row_means[i]);
    const double inverse = 1 / std::max<double>(mean, floor);
    for (std::size_t i = 0; i < sides.rows; ++i)
      ratios[first + i] = static_cast<T>(rows[first + i] * inverse);
  }

  T *rows;
  T *columns;
  T *ratios;  // of each row's mean to its matrix's
  T *bands;
  T rate;
  T floor;
};

// Small matrices from `first` on, whose gradients are at `g`.
template <class T>
void update_small(Means<T> means, auto sides, std::size_t first, std::size_t matrices, const T *g) {
  const T row_weight = 1 / static_cast<T>(sides.columns);
  const T column_weight = 1 / static_cast<T>(sides.rows);
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
    std::array<T, kSmallSide> row_means{};
    std::array<T, kSmallSide> column_means{};
    for (std::size_t i = 0; i < sides.rows; ++i) {
      for (std::size_t j = 0; j < sides.columns; ++j, ++g) {
        row_means[i] += row_weight * *g * *g;
        column_means[j] += column_weight * *g * *g;
      }
    }
    means.blend(sides, first + matrix, row_means.data(), column_means.data());
  }
}

template <class T>
void estimate_small(Means<T> means, auto sides, std::size_t first, std::size_t matrices,
                    T *__restrict out) {
  for (std::size_t matrix = first; matrix < first + matrices; ++matrix) {
    for (std::size_t i = 0; i < sides.rows; ++i) {
      for (std::size_t j = 0; j < sides.columns; ++j) {
        *out++ = means.ratios[matrix * sides.rows + i] * means.columns[matrix * sides.columns + j];
      }
    }
  }
}

// The row and column means of this step's g^2, into the scratch. Bands are numbered across
// matrices.
template <class T>
void measure_bands(const Loops<T> &loops, const Job &job, Means<T> means, std::size_t first,
                   std::size_t last) {
  const Matrices matrices = job.tensor->plan.matrices;
  const std::size_t width = matrices.columns;
  const auto first_row = [&, bands = bands_in(matrices)](std::size_t band) {
    return band * matrices.rows / bands;
  };
  std::fill(means.ratios + first_row(first), means.ratios + first_row(last), 0);
  std::fill(means.bands + first * width, means.bands + last * width, 0);

  const std::size_t at_once =
      rows_in_chunk(matrices.size_of_one());  // small matrices share a chunk
  ChunkBuffer<T> buffer;
  for (std::size_t band = first; band < last; band += at_once) {
    const std::size_t end = first_row(std::min(last, band + at_once));
    for (std::size_t row = first_row(band); row < end; row += rows_in_chunk(width)) {
      const RowBlock block{row, std::min(end - row, rows_in_chunk(width))};
      for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
        const T *g = gradient_of(job, block.args(job, column, columns), buffer);
        loops.add_row_squares(g, block.rows, columns, 1 / static_cast<T>(width), {},
                              means.ratios + row);
        loops.add_column_squares(g, block.rows, {1, matrices.rows, columns},
                                 1 / static_cast<T>(matrices.rows),
                                 means.bands + band * width + column, width);
      });
    }
  }
}

template <class T>
void blend_bands(Means<T> means, Matrices matrices, std::size_t matrix) {
  const std::size_t bands = bands_in(matrices);
  const std::size_t width = matrices.columns;
  T *column_means = means.bands + matrix * bands * width;
  for (std::size_t band = 1; band < bands; ++band) {
    for (std::size_t j = 0; j < width; ++j) column_means[j] += column_means[band * width + j];
  }
  means.blend(matrices, matrix, means.ratios + matrix * matrices.rows, column_means);
}

template <class T>
void update_means(const Context &context, const Job &job, Means<T> means) {
  const Matrices matrices = job.tensor->plan.matrices;
  if (is_small(matrices)) {
    const std::size_t size = matrices.size_of_one();
    return context.team.share(matrices.count, job.count, [&](std::size_t first, std::size_t last) {
      ChunkBuffer<T> buffer;
      for (; first < last; first += rows_in_chunk(size)) {
        const std::size_t count = std::min(last - first, rows_in_chunk(size));
        const T *g = gradient_of(
            job, job.args(job.cohort->coefficients, first * size, count * size), buffer);
        with_sides(matrices, [&](auto sides) { update_small(means, sides, first, count, g); });
      }
    });
  }
  context.team.share(matrices.count * bands_in(matrices), job.count,
                     [&](std::size_t first, std::size_t last) {
                       measure_bands(context.kernels.in<T>(), job, means, first, last);
                     });
  context.team.share(matrices.count, job.count, [&](std::size_t first, std::size_t last) {
    for (std::size_t matrix = first; matrix < last; ++matrix) blend_bands(means, matrices, matrix);
  });
}

// g^2 of some elements, as the means estimate it.
template <class T>
void estimate_squares(const Loops<T> &loops, Means<T> means, Matrices matrices, std::size_t begin,
                      std::size_t count, T *out) {
  const auto estimate = [&](std::size_t from, std::size_t to) {
    loops.outer_product(means.ratios, means.columns, matrices, from, to - from,
                        out + (from - begin));
  };
  // The whole matrices in the range, if they are small.
  const std::size_t size = matrices.size_of_one();
  const std::size_t first = divide_up(begin, size);
  const std::size_t last = (begin + count) / size;
  if (!is_small(matrices) || first >= last) return estimate(begin, begin + count);
  estimate(begin, first * size);
  with_sides(matrices, [&](auto sides) {
    estimate_small(means, sides, first, last - first, out + (first * size - begin));
  });
  estimate(last * size, begin + count);
}

template <class T>
void update_tensor(const Context &context, const Job &job, Means<T> means) {
  update_means(context, job, means);
  const auto estimate = [&](std::size_t begin, std::size_t count, T *out) {
    estimate_squares(context.kernels.in<T>(), means, job.tensor->plan.matrices, begin, count, out);
    return out;
  };
  const Coefficients coefficients = prepare_with_norms<T>(context, job, estimate);
  context.team.share_chunks(job.count, [&](std::size_t begin, std::size_t count) {
    ChunkBuffer<T> buffer;
    for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
      KernelArgs args = job.args(coefficients, first, length);
      args.input = estimate(first, length, buffer.data());
      job.kernels->update(args);
    });
  });
}

}  // namespace

TensorPlan Factored::plan(const TensorSpec &tensor, const Group &group) const {
  const std::size_t rank = tensor.shape.size();
  if (rank < 2) return kSharedScheme<TensorSums>.plan(tensor, group);
  Matrices matrices = tensor.as_matrices(rank - 2, rank - 1);
  if (matrices.rows == 0) matrices.count = 0;  // columns of no rows have no mean
  return {.scheme = this,
          .matrices = matrices,
          .own_scratch =
              (row_scratch(matrices) + band_scratch(matrices)) * size_of(tensor.arithmetic())};
}

void Factored::update(const Context &context, const JobList &list) const {
  for_each_job(list, context.team, [&](const Job &job) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      update_tensor(context, job,
                    Means<T>(*job.tensor, parameters(job.cohort->facts(*job.tensor))));
    });
  });
}

}  // namespace optstep::schemes
