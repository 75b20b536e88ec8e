#include "schemes/rowwise.hpp"

#include <array>
#include <cmath>

#include "schemes/elementwise.hpp"
#include "schemes/rows.hpp"

namespace optstep::schemes {
namespace {

// `sums` has an entry for each row of the block.
template <class T>
void update_block(const Loops<T> &loops, const Job &job, const RowBlock &block, T *sums, T eps) {
  const std::size_t width = job.tensor->plan.matrices.columns;
  const Dither<T> dither = dither_at<T>(job.cohort->coefficients.step);
  ChunkBuffer<T> buffer;
  for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
    loops.add_row_squares(gradient_of(job, block.args(job, column, columns), buffer), block.rows,
                          columns, 1 / static_cast<T>(width), dither, sums);
  });
  std::array<T, kChunk> factors;
  for (std::size_t i = 0; i < block.rows; ++i) factors[i] = 1 / (std::sqrt(sums[i]) + eps);
  for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
    loops.outer_product(factors.data(), nullptr, {1, block.rows, columns}, 0, block.rows * columns,
                        buffer.data());
    KernelArgs args = block.args(job, column, columns);
    args.input = buffer.data();
    job.kernels->update(args);
  });
}

template <class T>
void update_rows(const Loops<T> &loops, const Job &job, std::size_t begin, std::size_t count,
                 const RowwiseParameters &parameters) {
  T *const sums = values_of<T>(job.tensor->storage.slot(parameters.row_slot));
  const auto eps = static_cast<T>(parameters.eps);
  for_each_row_block(job, begin, count, [&](const RowBlock &block) {
    if (block.scattered == nullptr)
      return update_block(loops, job, block, sums + block.position, eps);
    std::array<T, kMostSparseRows> gathered;
    for (std::size_t i = 0; i < block.rows; ++i) gathered[i] = sums[block.scattered[i]];
    update_block(loops, job, block, gathered.data(), eps);
    for (std::size_t i = 0; i < block.rows; ++i) sums[block.scattered[i]] = gathered[i];
  });
}

}  // namespace

TensorPlan Rowwise::plan(const TensorSpec &tensor, const Group &group) const {
  if (tensor.shape.size() < 2) return kSharedScheme<Elementwise>.plan(tensor, group);
  return {.scheme = this, .matrices = tensor.as_rows(), .takes_sparse_rows = true};
}

void Rowwise::update(const Context &context, const JobList &list) const {
  for_each_piece(list, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      update_rows(context.kernels.in<T>(), job, begin, count, parameters(job.cohort->facts()));
    });
  });
}

}  // namespace optstep::schemes
