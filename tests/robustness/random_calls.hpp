// A model and a sequence of calls on it, valid and not, all chosen by a string of bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace optstep::test {

// How often each kind of call ended in each way.
struct Tally {
  size_t succeeded = 0;
  size_t failed = 0;
};
using Tallies = std::map<std::string, Tally>;

// Throws std::exception if a failed call leaves a trace or gives no reason, or a resumed run
// strays.
void make_random_calls(std::span<const uint8_t> bytes, Tallies &tallies);

}  // namespace optstep::test
