// Saving and loading a sharded optimizer. The file is an ordinary checkpoint, of which each rank
// writes or reads its share. Both are collective.
#pragma once

#include <cstddef>

#include "checkpoint/match.hpp"
#include "optimizer.hpp"

namespace optstep {

void save_shards(const Optimizer &optimizer, const char *path, BufferList buffers);

// Returns the number of tensors taken.
std::size_t load_shards(Optimizer &optimizer, const char *path, checkpoint::LoadMode mode,
                        BufferList buffers);

}  // namespace optstep
