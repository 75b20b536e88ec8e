#include "model/tensor_spec.hpp"

#include <functional>
#include <numeric>

namespace optstep {

Matrices TensorSpec::as_matrices(std::size_t first_row, std::size_t first_column) const {
  const auto product = [&](std::size_t begin, std::size_t end) {
    return std::accumulate(shape.data() + begin, shape.data() + end, 1UZ, std::multiplies<>());
  };
  return {product(0, first_row), product(first_row, first_column),
          product(first_column, shape.size())};
}

std::size_t TensorSpec::copies_of(const Slot &slot, const Group &owner) const {
  const bool rank_fits =
      slot.rank == Slot::Rank::any || (slot.rank == Slot::Rank::matrix) == (shape.size() >= 2);
  if (slot.owner != Owner::tensor || !rank_fits || !owner.has_slot(slot)) return 0;
  return slot.repeat == nullptr ? 1 : slot.repeat(owner.values(), plan.matrices);
}

}  // namespace optstep
