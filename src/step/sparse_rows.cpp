#include "step/sparse_rows.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <functional>

#include "base/chunk.hpp"
#include "step/copy_rows.hpp"

namespace optstep {
namespace {

// At most a quarter full, so that few probes collide.
std::size_t table_size(std::size_t rows) { return std::bit_ceil(4 * rows + 2); }

}  // namespace

SparseRows::SparseRows(const TensorSpec &spec, bool accumulates)
    : height_(spec.plan.matrices.rows), width_(spec.plan.matrices.columns) {
  const std::size_t given = std::min(spec.max_sparse_rows, height_);
  const std::size_t most = accumulates ? height_ : given;
  distinct_.reserve(most);
  first_positions_.reserve(given);
  duplicates_.reserve(spec.max_sparse_rows);
  table_.reserve(table_size(given));
  packed_ = Arena(most * width_ * size_of(spec.arithmetic()));
}

// Whether they ascend strictly, within the tensor.
bool SparseRows::are_sorted(const Team &team, std::span<const std::int64_t> rows) const {
  if (rows.empty()) return true;
  if (reinterpret_cast<std::uintptr_t>(rows.data()) % alignof(std::int64_t) != 0) return false;
  if (rows.front() < 0 || rows.back() >= static_cast<std::int64_t>(height_)) return false;
  std::atomic<bool> descends = false;
  team.share(rows.size() - 1, rows.size(), [&](std::size_t begin, std::size_t end) {
    for_each_chunk(begin, end, [&](std::size_t first, std::size_t count) {
      if (descends.load(std::memory_order_relaxed)) return;
      // A negative row, or a gap below 1, sets the top bit. Unlike a comparison, this vectorizes.
      std::uint64_t signs = 0;
      for (std::size_t i = first; i < first + count; ++i) {
        const auto next = static_cast<std::uint64_t>(rows[i + 1]);
        signs |= next | (next - static_cast<std::uint64_t>(rows[i]) - 1);
      }
      if (static_cast<std::int64_t>(signs) < 0) descends.store(true, std::memory_order_relaxed);
    });
  });
  return !descends.load(std::memory_order_relaxed);
}

void SparseRows::find_distinct(const TensorSpec &spec, const Buffers &buffers) {
  distinct_.clear();
  first_positions_.clear();
  table_.assign(table_size(std::min(buffers.row_count, height_)), 0);
  const int shift = std::countl_zero<std::uint64_t>(table_.size() - 1);
  for (std::uint32_t position = 0; position < buffers.row_count; ++position) {
    std::int64_t row = 0;
    std::memcpy(&row, buffers.rows + position, sizeof row);
    if (static_cast<std::uint64_t>(row) >= height_) {
      fail(Status::argument, "tensor ", Quoted{spec.name}, " has ", height_,
           " rows, numbered from 0, but rows[", position, "] is ", row);
    }
    std::size_t probe =
        static_cast<std::uint64_t>(row) * 0x9E3779B97F4A7C15U >> shift;  // Fibonacci hashing
    while (table_[probe] != 0 && distinct_[table_[probe] - 1] != row)
      probe = (probe + 1) & (table_.size() - 1);
    if (table_[probe] != 0) {
      duplicates_.push_back({position, table_[probe] - 1});
    } else {
      distinct_.push_back(row);
      first_positions_.push_back(position);
      table_[probe] = distinct_.size();
    }
  }
  rows_ = distinct_;
}

void SparseRows::pack(const Team &team, const Array &full_size) {
  if (is_sorted_ && !rows_.empty() && rows_.back() - rows_.front() < std::ssize(rows_)) {
    values_ = {full_size.at(rows_.front() * width_), full_size.format};
    return;
  }
  values_ = {packed_.data(), full_size.format};
  team.share(rows_.size(), rows_.size() * width_, [&](std::size_t begin, std::size_t end) {
    gather_rows(full_size.data, rows_.subspan(begin, end - begin),
                width_ * size_of(full_size.format), values_.at(begin * width_));
  });
}

// The sums are in the type of the arithmetic.
void SparseRows::sum_duplicates(const Context &context, const Array &given) {
  values_ = {packed_.data(), arithmetic_of(given.format)};
  in_arithmetic_of(given.format, [&]<class T>(T) {
    const auto decode = context.kernels.in<T>().decode;
    T *values = values_of<T>(values_);
    context.team.share(
        rows_.size(), rows_.size() * width_, [&](std::size_t begin, std::size_t end) {
          // Rows that follow one another in the input are copied together.
          for (std::size_t row = begin, next = 0; row < end; row = next) {
            next = row + 1;
            while (next < end && first_positions_[next] == first_positions_[next - 1] + 1) ++next;
            decode(given, first_positions_[row] * width_, (next - row) * width_,
                   values + row * width_);
          }
        });
    ChunkBuffer<T> buffer;
    for (const Duplicate &duplicate : duplicates_) {
      for_each_chunk(0, width_, [&](std::size_t begin, std::size_t count) {
        decode(given, duplicate.position * width_ + begin, count, buffer.data());
        T *sum = values + duplicate.row * width_ + begin;
        std::transform(sum, sum + count, buffer.data(), sum, std::plus<>());
      });
    }
  });
}

void SparseRows::take(const Context &context, const TensorSpec &spec, const Buffers &buffers) {
  duplicates_.clear();
  rows_ = {buffers.rows, buffers.row_count};
  values_ = view_of(buffers.grads, spec.grad_format);
  is_sorted_ = are_sorted(context.team, rows_);
  if (!is_sorted_) find_distinct(spec, buffers);
  if (buffers.flags == Buffers::kFullSizeGrads) {
    duplicates_.clear();
    pack(context.team, Array(values_));
  } else if (!duplicates_.empty()) {
    sum_duplicates(context, Array(values_));
  }
}

void SparseRows::take(const Context &context, const RowSet &rows, const Array &full_size) {
  duplicates_.clear();
  distinct_.clear();
  rows.for_each([&](std::size_t row) { distinct_.push_back(static_cast<std::int64_t>(row)); });
  rows_ = distinct_;
  is_sorted_ = true;
  pack(context.team, full_size);
}

}  // namespace optstep
