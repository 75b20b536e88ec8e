// The 8-bit formats. A value's code is its float's exponent and top two mantissa bits. A block
// stores each code less one base, chosen so that the largest just fits; the grid of values is
// therefore the same in every block and at every step.
//
//   unsigned8   code - base, in 0..255; smaller values rise to the base, so steps only shrink
//   signed8     2 (code - base) + sign, in 0..255; code - base = 0 stands for zero
//
// Both work on the upper halves of floats.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

inline constexpr int kCodeShift = 5;  // from a code to an upper half

// A block's rounded values, waiting for its base to be known.
struct alignas(64) PendingBlock {
  std::array<std::uint16_t, kBlock + kMaxLanes> halves;
};

template <bool Signed>
inline Halves decode_bytes(Halves bytes, Halves base) {
  if constexpr (Signed) {
    const Halves above_base = bytes >> 1;
    const Halves zero(std::uint16_t{0});
    return (xsimd::select(above_base == zero, zero, above_base + base) << kCodeShift) |
           (bytes << 15);
  } else {
    return (bytes + base) << kCodeShift;
  }
}

// Writes the first `count` values, padded with zeros to whole vectors, and returns the base.
template <bool Signed>
inline std::uint16_t encode_block(PendingBlock &block, std::size_t count, std::byte *bytes) {
  constexpr std::uint16_t kSpan = Signed ? 127 : 255;
  const auto half_at = [&](std::size_t i) {
    return load_register<std::uint16_t>(&block.halves[i]);
  };
  const auto magnitude = [](Halves x) { return x & Halves(std::uint16_t{0x7FFF}); };

  Halves peak(std::uint16_t{0});
  if (count < kBlock) store_register(&block.halves[count], peak);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; i += Halves::size) {
    peak = greater(peak, magnitude(half_at(i)));
  }
  const std::uint16_t top = fold_max(peak.data) >> kCodeShift;
  const std::uint16_t base = top > kSpan ? top - kSpan : 0;

#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; i += Halves::size) {
    const Halves x = half_at(i);
    const Halves above_base = subtract_to_zero(magnitude(x) >> kCodeShift, Halves(base));
    store_bytes(bytes + i, Signed ? (above_base + above_base) | (x >> 15) : above_base);
  }
  return base;
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
