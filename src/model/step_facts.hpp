// What a rule is told of a step, and what it answers beside its own scalars.
#pragma once

#include <array>
#include <cstdint>

#include "model/option.hpp"

namespace optstep {

using Sums = std::array<double, 2>;

struct StepFacts {
  const OptionValues *values;  // after schedules
  std::uint64_t t = 1;         // the tensor's step, from 1

  // A scheme that looks at a whole tensor sets these.
  Sums sums{};         // of the rule's terms; 0 until they are summed
  double size = 1;     // elements in the tensor, or in each of its matrices
  double outputs = 1;  // of the layer whose weights those are
  double epsilon = 0;  // of its arithmetic
};

// g gains coupled * p, and p loses shrink * p.
struct Decay {
  double coupled = 0;
  double shrink = 0;
};

// Where a rule's numbers are. Number i is element i of the array of its owner.
struct NumbersAt {
  double *of_tensor = nullptr;
  double *of_group = nullptr;
};

}  // namespace optstep
