// Saving and loading a whole handle. An empty list of buffers leaves the parameters out.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "checkpoint/match.hpp"
#include "optimizer.hpp"

namespace optstep::checkpoint {

// A pointer for each tensor, or none at all.
std::vector<void *> params_in(BufferList buffers, const Optimizer &optimizer, bool needs_all);

void save_file(const Optimizer &optimizer, const char *path, BufferList buffers);
// These two return the checkpoint's length.
std::size_t measure(const Optimizer &optimizer, BufferList buffers);
std::size_t save_memory(const Optimizer &optimizer, std::span<std::byte> out, BufferList buffers);

// These two return the number of tensors taken.
std::size_t load_file(Optimizer &optimizer, const char *path, LoadMode mode, BufferList buffers);
std::size_t load_memory(Optimizer &optimizer, std::span<const std::byte> data, LoadMode mode,
                        BufferList buffers);

}  // namespace optstep::checkpoint
