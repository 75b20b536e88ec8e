// What the command line asks for.
#pragma once

#include <optstep/opt.h>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "dataset.hpp"
#include "network.hpp"
#include "recipe.hpp"

namespace fashion {

struct Settings {
  std::vector<Recipe> recipes;  // several make a race
  Architecture architecture = Architecture::kMlp;
  std::uint32_t epochs = 10;
  std::uint32_t stop_after = UINT32_MAX;
  std::size_t batch = 128;
  std::string schedule;  // empty for the rule's default
  std::uint32_t seed = 1;
  opt_type param_type = OPT_F32;
  opt_type grad_type = OPT_F32;

  std::string data = kDefaultDirectory;
  std::size_t examples = SIZE_MAX;

  std::string checkpoint;
  std::string resume;
  std::string csv;
  std::string plot;

  // The flags that a resumed run must share with the saved one, as text.
  std::string defining_flags;
};

// Returns the settings or, having printed the help or a complaint, the exit status.
std::variant<Settings, int> parse_command_line(int argc, char **argv);

}  // namespace fashion
