// Reading a manifest of an earlier format as one of today's.
#pragma once

#include "checkpoint/manifest.hpp"
#include "model/tensor_spec.hpp"

namespace optstep::checkpoint {

void migrate_from_version1(Manifest &manifest);

// How 1.0 read a tensor, if its rule now has a choice. The file does not say its layout.
std::optional<Matrices> matrices_in_version1(const TensorSpec &tensor, std::string_view rule);

}  // namespace optstep::checkpoint
