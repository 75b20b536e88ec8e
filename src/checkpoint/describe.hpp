// The model that a checkpoint describes.
#pragma once

#include "base/io.hpp"
#include "model/model.hpp"

namespace optstep::checkpoint {

// Adds its groups and tensors, all or none. It reads the header alone.
void add_described(Model &model, const Source &source);

}  // namespace optstep::checkpoint
