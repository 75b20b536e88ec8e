// A tensor's description, and how its rule's scheme will run it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/format.hpp"
#include "model/group.hpp"

namespace optstep {

class Scheme;

struct TensorPlan {
  const Scheme *scheme = nullptr;
  Matrices matrices;          // how the scheme reads the elements
  bool is_divisible = false;  // any chunk can be updated apart from the others, even on other ranks
  bool spans_group = false;   // the scheme needs all of a group's tensors at once
  bool vets_steps = false;    // the scheme's `vet` sees each step first
  bool takes_parts = true;    // a step may bring the tensors in several calls
  bool takes_loss = false;    // each step needs the handle's `loss`
  bool takes_sparse_rows = false;

  // In bytes, all made at creation. The last two are shared with every other tensor, and together
  // are at least shared_scratch + thread_scratch times the threads that the handle had then.
  std::size_t own_scratch = 0;
  std::size_t shared_scratch = 0;
  std::size_t thread_scratch = 0;
};

struct TensorSpec {
  // The most in a tensor, and in a model. It leaves a size_t room for the bytes of any array.
  static constexpr unsigned kMaxElementsLog2 = sizeof(std::size_t) == 8 ? 48 : 26;
  static constexpr std::size_t kMaxElements = 1UZ << kMaxElementsLog2;

  std::string name;
  std::size_t group;
  std::vector<std::size_t> shape;  // slowest dimension first, so reversed if column-major
  bool is_column_major;
  Format param_format;
  Format grad_format;
  std::size_t max_sparse_rows;
  std::size_t size;
  TensorPlan plan;
  std::vector<std::size_t> reversed_shape;  // as the caller gave it, if column-major

  [[nodiscard]] Format arithmetic() const { return arithmetic_of(param_format); }

  // The dimensions before `first_row` number the matrices, and those from `first_column` on their
  // columns.
  [[nodiscard]] Matrices as_matrices(std::size_t first_row, std::size_t first_column) const;
  // One matrix, with a row for each slice along the slowest dimension.
  [[nodiscard]] Matrices as_rows() const { return as_matrices(0, shape.empty() ? 0 : 1); }

  [[nodiscard]] bool has_master(const Group &owner) const {
    return (owner["master_weights"] != 0 || owner.rule().needs_master_weights) &&
           size_of(param_format) == 2;
  }
  // How many times the tensor has the slot's shape; 0 if it lacks the slot.
  [[nodiscard]] std::size_t copies_of(const Slot &slot, const Group &owner) const;

  template <class... Parts>
  void require(bool holds, Status status, const Parts &...parts) const {
    if (!holds) fail(status, "tensor ", Quoted{name}, ": ", parts...);
  }
};

}  // namespace optstep
