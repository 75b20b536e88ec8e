#include "state/carry_over.hpp"

#include <algorithm>
#include <utility>

namespace optstep {

std::vector<OldEntry> old_entries(const Layout &layout, const StateRef &state) {
  std::vector<OldEntry> old;
  for (std::size_t i = 0; i < layout.size(); ++i) {
    const StateEntry &entry = layout[i];
    if (entry.is_internal() || !state.is_filled(entry)) continue;
    old.push_back(
        {entry.name, entry.is_number(), entry.is_number() ? state.numbers[entry.index] : 0, i});
  }
  return old;
}

Unpaired carry_over(std::span<const OldEntry> old, Layout layout, const StateRef &state,
                    const Mapping &mapping) {
  Unpaired unpaired{.fresh = std::move(layout)};
  std::erase_if(unpaired.fresh, [](const StateEntry &entry) { return entry.is_internal(); });
  for (const OldEntry &from : old) {
    const auto to = std::ranges::find(unpaired.fresh, from.name, &StateEntry::name);
    if (to == unpaired.fresh.end() || to->is_number() != from.is_number) {
      unpaired.dropped.push_back(from);
      continue;
    }
    if (from.is_number) {
      state.numbers[to->index] = from.value;
    } else {
      mapping(from, *to);
      state.mark_filled(*to);
    }
    unpaired.fresh.erase(to);
  }
  return unpaired;
}

}  // namespace optstep
