// A new optimizer for a handle's tensors, with all that a checkpoint says of the run as a whole.
#pragma once

#include <span>

#include "checkpoint/manifest.hpp"

namespace optstep::checkpoint {

// Takes the options, schedules, counters and notes, each checked as its setter would. `groups` has
// a record for each group, or null where it keeps its own. The tensors' state is new.
Optimizer rebuild(const Optimizer &handle, const Manifest &manifest,
                  std::span<const GroupRecord *const> groups);

}  // namespace optstep::checkpoint
