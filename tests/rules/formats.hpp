// The ways in which a tensor and its state can be stored.
#pragma once

#include <string>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

struct Format {
  opt_type param_type;
  opt_type grad_type;
  int state_bits = 32;
  bool master_weights = false;

  std::string name() const;

  // One group with a tensor of each shape.
  Model model(const std::string &rule, Options options,
              const std::vector<std::vector<size_t>> &shapes) const;
};

// Whether the rule has a slot that `state_bits` can narrow.
bool narrows(const std::string &rule, const Options &options);

// Every format that the rule takes with these options.
std::vector<Format> all_formats(const std::string &rule, const Options &options);

}  // namespace optstep::test
