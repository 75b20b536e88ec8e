// A run of one group on seeded inputs, by the library or by the reference.
#pragma once

#include <string>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

struct Scenario {
  std::string rule;
  Options options;
  std::vector<Tensor> tensors;
  int steps = 12;
  std::vector<std::string> varied;  // options that are set to another value before each step
  Options halfway;                  // set when half of the steps are taken
  double param_scale = 1;
  double grad_scale = 1;
};

// For each tensor: its state, with the parameters under "params" and what evaluation gives under
// "eval".
using Results = std::vector<State>;

Results run_library(const Scenario &scenario);

// Every element of the parameters, the evaluated weights and the state, on each ISA.
void expect_matches_reference(const Scenario &scenario);

}  // namespace optstep::test
