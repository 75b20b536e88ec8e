// Reading a gradient by rows, a tile at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "optimizer/passes.hpp"

namespace optstep {

template <class T>
T *values_of(const Array &array) {
  return static_cast<T *>(array.data);
}

// As many whole rows as fit a tile, or a piece of one row that does not.
struct Patch {
  std::size_t row;
  std::size_t rows;
  std::size_t column;
  std::size_t columns;
};

inline std::size_t rows_in_tile(std::size_t width) {
  return std::max<std::size_t>(1, kChunk / width);
}

template <class Visit>
void for_each_patch(std::size_t row, std::size_t rows, std::size_t width, const Visit &visit) {
  for_each_chunk(0, width, [&](std::size_t column, std::size_t columns) {
    visit(Patch{row, rows, column, columns});
  });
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
