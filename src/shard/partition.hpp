// Which rank holds the state of which elements.
#pragma once

#include <cstddef>
#include <vector>

#include "model/model.hpp"

namespace optstep {

struct Stretch {
  std::size_t tensor;
  std::size_t first;
  std::size_t count;
};

// For each rank, its stretches: at most one of a tensor, and none empty.
using Partition = std::vector<std::vector<Stretch>>;

// Evens out the ranks' elements group by group, so that neither a group's freezing nor the size of
// its state upsets the balance.
Partition divide(const Model &model, std::size_t ranks);

}  // namespace optstep
