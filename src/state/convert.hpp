#pragma once

#include <cstddef>

#include "platform/team.hpp"
#include "simd/kernels.hpp"

namespace optstep {

// Copies elements [begin, begin + count) between arrays of any two formats, rounding to nearest.
// With an 8-bit array, `begin` is at a block.
void convert(const Kernels &kernels, const Array &from, const Array &to, std::size_t begin,
             std::size_t count) noexcept;

// The first `count` elements, between arrays of one format.
void copy(const Team &team, const Array &from, const Array &to, std::size_t count) noexcept;

// Sets elements [begin, begin + count) to the value. With an 8-bit array, `begin` is at a block.
void fill(const Kernels &kernels, const Array &array, std::size_t begin, std::size_t count,
          double value) noexcept;

}  // namespace optstep
