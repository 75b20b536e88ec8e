// The weighted mean of a batch's gradients so far. A running mean, unlike a sum, cannot overflow
// and does not drift when thousands of pieces are alike.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include "step/context.hpp"
#include "step/job.hpp"
#include "step/row_set.hpp"

namespace optstep {

struct Accumulator {
  // Of a tensor that takes sparse rows.
  struct Table {
    Table() = default;
    explicit Table(std::size_t height) : rows(height), in_piece(height) {}

    RowSet rows;      // those that hold a mean; the array's other rows hold nothing
    RowSet in_piece;  // scratch
  };

  double weight = 0;          // of the pieces so far; 0 if there are none
  bool overflowed = false;    // under dynamic loss scaling: the batch's step will be skipped
  std::vector<bool> touched;  // whether each tensor's array holds a mean
  std::map<std::size_t, Table> tables;

  [[nodiscard]] bool is_pending() const { return weight != 0; }
  [[nodiscard]] bool has(std::size_t tensor) const { return touched[tensor]; }
  // The rows that hold a mean, or null if all do.
  [[nodiscard]] const RowSet *rows_of(std::size_t index, const Tensor &tensor) const {
    const auto found = tables.find(index);
    return found == tables.end() || found->second.rows.size() == tensor.plan.matrices.rows
               ? nullptr
               : &found->second.rows;
  }

  // Makes room for the tensors that it does not know yet.
  void fit(const Model &model, const Settings &settings);
  // For a model that has gained or lost tensors.
  [[nodiscard]] Accumulator renumbered(const Model &old, const Model &model) const;

  // The mean is of unscaled gradients.
  void add(const Context &context, const JobList &piece, double piece_weight,
           double unscale) noexcept;
  void clear() noexcept {
    if (!is_pending()) return;
    weight = 0;
    overflowed = false;
    std::fill(touched.begin(), touched.end(), false);
    for (auto &[tensor, table] : tables) table.rows.clear();
  }
};

}  // namespace optstep
