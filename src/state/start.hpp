// The values that state starts from.
#pragma once

#include <cstring>

#include "state/convert.hpp"
#include "state/layout.hpp"

namespace optstep {

inline void clear(const StateEntry &entry, const StateRef &state) noexcept {
  if (entry.count != 0) std::memset(state[entry].data, 0, entry.bytes());
}

inline void clear(const Layout &layout, const StateRef &state) noexcept {
  for (const StateEntry &entry : layout) clear(entry, state);
}

// From zeroed memory. It passes over arrays that the caller has yet to lend.
inline void start(const Kernels &kernels, const Layout &layout, const StateRef &state) noexcept {
  for (const StateEntry &entry : layout) {
    if (entry.is_number()) {
      state.numbers[entry.index] = entry.initial;
    } else if (entry.initial != 0 && state[entry].data != nullptr) {
      fill(kernels, state[entry], 0, entry.count, entry.initial);
    }
  }
}

}  // namespace optstep
