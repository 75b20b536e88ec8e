// Giving new state the values of old state, whether that is in a file or in another store.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "state/layout.hpp"

namespace optstep {

// A number or a filled array of the old state.
struct OldEntry {
  std::string_view name;
  bool is_number;
  double value = 0;        // of a number
  std::size_t source = 0;  // of an array: whatever the mapping finds it by
};

// Of state in memory. Each array's source is its place in the layout.
std::vector<OldEntry> old_entries(const Layout &layout, const StateRef &state);

// Moves the elements of an old array to the new one of its name, now or later.
using Mapping = std::function<void(const OldEntry &from, const StateEntry &to)>;

// What found no partner of its name.
struct Unpaired {
  std::vector<OldEntry> dropped;
  Layout fresh;  // these keep their initial values
};

// Pairs entries by name, leaving out the internal ones. `state` is as a new store has it.
Unpaired carry_over(std::span<const OldEntry> old, Layout layout, const StateRef &state,
                    const Mapping &mapping);

}  // namespace optstep
