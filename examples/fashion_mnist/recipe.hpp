// A rule and its options as the user typed them, and the optimizer that they describe.
#pragma once

#include <optstep/opt.hpp>
#include <string>
#include <vector>

#include "network.hpp"

namespace fashion {

struct Assignment {
  std::string name;
  double value;
};

struct Recipe {
  std::string label;  // the words that it came from
  std::string rule;
  std::vector<Assignment> options;
};

// Reads words such as {"sgd", "lr=0.1", "adam"}: each rule, followed by its options. With no rule
// at all, it is adamw.
std::vector<Recipe> parse_recipes(const std::vector<std::string> &words);

// Groups the network's tensors as "weights" and "biases". The biases have no weight decay and,
// since muon takes only matrices, are under adamw beside it. "biases.NAME" is for them alone.
// `handle_defaults` hold where the recipe is silent.
optstep::Optimizer build_optimizer(const Recipe &recipe, const Network &network,
                                   opt_type param_type, opt_type grad_type,
                                   const std::vector<optstep::Option> &handle_defaults);

}  // namespace fashion
