// Carrying state over in a load, and refusing state that does not suit the handle.
#pragma once

#include <cstddef>
#include <vector>

#include "state/carry_over.hpp"
#include "state/store.hpp"

namespace optstep::checkpoint {

// `store` is new. Without `keeps_average`, the old state's average is left out.
void adopt_tensor(const Model &model, const Store &store, std::size_t tensor,
                  std::vector<OldEntry> old, bool keeps_average, const Mapping &mapping);
void adopt_group(const Model &model, const Store &store, std::size_t group,
                 const std::vector<OldEntry> &old, const Mapping &mapping);

}  // namespace optstep::checkpoint
