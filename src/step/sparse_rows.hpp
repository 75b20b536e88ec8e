// A gradient given by rows, as distinct rows and their values one after another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "platform/arena.hpp"
#include "state/buffers.hpp"
#include "step/context.hpp"
#include "step/row_set.hpp"

namespace optstep {

class SparseRows {
 public:
  // An accumulated gradient may have any number of the rows.
  SparseRows(const TensorSpec &spec, bool accumulates);

  // Sums duplicates in input order. Fails for an index out of range.
  void take(const Context &context, const TensorSpec &spec, const Buffers &buffers);
  // These rows of a full-size gradient.
  void take(const Context &context, const RowSet &rows, const Array &full_size);

  // In order of first appearance. Both may be the caller's own memory.
  [[nodiscard]] std::span<const std::int64_t> rows() const { return rows_; }
  [[nodiscard]] const Array &values() const { return values_; }
  [[nodiscard]] bool is_sorted() const { return is_sorted_; }
  // Whether this row of the tensor was given more than once.
  [[nodiscard]] bool has_duplicate(std::size_t row) const {
    return std::ranges::any_of(duplicates_, [&](const Duplicate &d) {
      return rows_[d.row] == static_cast<std::int64_t>(row);
    });
  }

 private:
  struct Duplicate {
    std::uint32_t position;
    std::uint32_t row;  // a place in rows_
  };

  [[nodiscard]] bool are_sorted(const Team &team, std::span<const std::int64_t> rows) const;
  void find_distinct(const TensorSpec &spec, const Buffers &buffers);
  void pack(const Team &team, const Array &full_size);
  void sum_duplicates(const Context &context, const Array &given);

  std::size_t height_;
  std::size_t width_;
  std::span<const std::int64_t> rows_;
  Array values_;
  bool is_sorted_ = false;

  // All at their full capacity from the start.
  std::vector<std::int64_t> distinct_;
  std::vector<std::uint32_t> first_positions_;
  std::vector<Duplicate> duplicates_;
  std::vector<std::uint32_t> table_;  // open addressing: 1 + a place in distinct_, or 0
  Arena packed_;
};

}  // namespace optstep
