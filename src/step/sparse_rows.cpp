#include "step/sparse_rows.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/chunk.hpp"
#include "base/error.hpp"

namespace optstep {
namespace {

// At most a quarter full, so that few probes collide.
std::size_t table_size(std::size_t rows) { return std::bit_ceil(4 * rows + 2); }

}  // namespace

SparseRows::SparseRows(const TensorSpec &spec, const Tensor &tensor) {
  const std::size_t distinct = std::min(spec.max_sparse_rows, tensor.plan.matrices.rows);
  rows_.reserve(distinct);
  first_positions_.reserve(distinct);
  duplicates_.reserve(spec.max_sparse_rows);
  table_.reserve(table_size(distinct));
  values_ = Arena(distinct * tensor.plan.matrices.columns * size_of(tensor.arithmetic()));
}

void SparseRows::find_distinct(const TensorSpec &spec, const Tensor &tensor,
                               const Buffers &buffers) {
  const bool is_full_size = buffers.flags == Buffers::kFullSizeGrads;
  rows_.clear();
  first_positions_.clear();
  duplicates_.clear();
  table_.assign(table_size(std::min(buffers.row_count, tensor.plan.matrices.rows)), 0);
  const int shift = std::countl_zero(table_.size() - 1);
  for (std::uint32_t position = 0; position < buffers.row_count; ++position) {
    std::int64_t given = 0;
    std::memcpy(&given, buffers.rows + position, sizeof given);
    const auto row = static_cast<std::size_t>(given);
    if (row >= tensor.plan.matrices.rows) {
      fail(Status::argument, "tensor ", Quoted{spec.name}, " has ", tensor.plan.matrices.rows,
           " rows, numbered from 0, but rows[", position, "] is ", given);
    }
    std::size_t probe = row * 0x9E3779B97F4A7C15U >> shift;  // Fibonacci hashing
    while (table_[probe] != 0 && rows_[table_[probe] - 1] != row) {
      probe = (probe + 1) & (table_.size() - 1);
    }
    if (table_[probe] != 0) {
      if (!is_full_size) duplicates_.push_back({position, table_[probe] - 1});
    } else {
      rows_.push_back(row);
      first_positions_.push_back(is_full_size ? row : position);
      table_[probe] = rows_.size();
    }
  }
}

void SparseRows::gather(const TensorSpec &spec, const Tensor &tensor, const Buffers &buffers,
                        const Kernels &kernels, const Team &team) {
  find_distinct(spec, tensor, buffers);
  const Array given = view_of(buffers.grads, buffers.grad_format);
  const std::size_t width = tensor.plan.matrices.columns;
  in_arithmetic_of(tensor.param_format, [&]<class T>(T) {
    const auto decode = kernels.in<T>().decode;
    T *values = reinterpret_cast<T *>(values_.data());
    team.share(rows_.size(), rows_.size() * width, [&](std::size_t begin, std::size_t end) {
      // Rows that follow one another in the input are copied together.
      for (std::size_t row = begin, next = 0; row < end; row = next) {
        next = row + 1;
        while (next < end && first_positions_[next] == first_positions_[next - 1] + 1) ++next;
        decode(given, first_positions_[row] * width, (next - row) * width, values + row * width);
      }
    });
    ChunkBuffer<T> buffer;
    for (const Duplicate &duplicate : duplicates_) {
      for_each_chunk(0, width, [&](std::size_t begin, std::size_t count) {
        decode(given, duplicate.position * width + begin, count, buffer.data());
        T *sum = values + duplicate.row * width + begin;
        std::transform(sum, sum + count, buffer.data(), sum, std::plus<>());
      });
    }
  });
}

}  // namespace optstep
