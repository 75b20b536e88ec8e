// GradStats a manifest of an earlier format as one of today's.
#pragma once

#include "checkpoint/manifest.hpp"

namespace optstep::checkpoint {

void migrate_from_version1(Manifest &manifest);

}  // namespace optstep::checkpoint
