// Reading a gradient by rows, a tile at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "schemes/passes.hpp"

namespace optstep {

template <class T>
T *values_of(const Array &array) {
  return static_cast<T *>(array.data);
}

// Whole rows, or one that is then taken in chunks.
inline std::size_t rows_in_tile(std::size_t width) {
  return std::max<std::size_t>(1, kChunk / width);
}

// g as the rule sees it: the caller's own buffer if nothing is done to it, otherwise `tile`.
template <class T>
const T *gradient_of(const Job &job, Run run, Tile<T> &tile) {
  if (!run.launch->adjusts_gradient && run.grad_format == kFormatOf<T> &&
      reinterpret_cast<std::uintptr_t>(run.grads) % sizeof(T) == 0) {
    return static_cast<const T *>(run.grads);
  }
  run.terms = {tile.data()};
  job.kernels->gradient(run);
  return tile.data();
}

}  // namespace optstep
