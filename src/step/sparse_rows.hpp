// Gathers a gradient given by rows into one value for each row that it touches.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "platform/arena.hpp"
#include "platform/team.hpp"
#include "state/buffers.hpp"

namespace optstep {

class SparseRows {
 public:
  SparseRows(const TensorSpec &spec, const Tensor &tensor);

  // Sums duplicates in input order. Fails for an index out of range.
  void gather(const TensorSpec &spec, const Tensor &tensor, const Buffers &buffers,
              const Kernels &kernels, const Team &team);

  // In order of first appearance. The values are in the type of the arithmetic.
  [[nodiscard]] std::span<const std::size_t> rows() const { return rows_; }
  [[nodiscard]] const void *values() const { return values_.data(); }
  // Whether this row of the tensor was given more than once.
  [[nodiscard]] bool has_duplicate(std::size_t row) const {
    return std::ranges::any_of(duplicates_,
                               [&](const Duplicate &d) { return rows_[d.row] == row; });
  }

 private:
  struct Duplicate {
    std::uint32_t position;
    std::uint32_t row;  // a place in rows_
  };

  void find_distinct(const TensorSpec &spec, const Tensor &tensor, const Buffers &buffers);

  // All at their full capacity from the start.
  std::vector<std::size_t> rows_;
  std::vector<std::size_t> first_positions_;
  std::vector<Duplicate> duplicates_;
  std::vector<std::uint32_t> table_;  // open addressing: 1 + a place in rows_, or 0
  Arena values_;
};

}  // namespace optstep
