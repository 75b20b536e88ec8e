#pragma once

#include <cstddef>

#include "simd/kernels.hpp"

namespace optstep {

// Copies elements [begin, begin + count) between arrays of any two formats, rounding to nearest.
// With an 8-bit array, `begin` is at a block.
void convert(const Kernels &kernels, const Array &from, const Array &to, std::size_t begin,
             std::size_t count) noexcept;

}  // namespace optstep
