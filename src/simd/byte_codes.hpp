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
    return (select(above_base == zero, zero, above_base + base) << kCodeShift) | (bytes << 15);
  } else {
    return (bytes + base) << kCodeShift;
  }
}

// Writes `vectors` whole vectors and returns their base.
template <bool Signed>
inline std::uint16_t encode_vectors(const PendingBlock &block, std::size_t vectors,
                                    std::byte *bytes) {
  constexpr std::uint16_t kSpan = Signed ? 127 : 255;
  const auto halves_at = [&](std::size_t v) {
    return load_register<std::uint16_t>(&block.halves[v * Halves::size]);
  };
  const auto magnitude = [](Halves x) { return x & Halves(std::uint16_t{0x7FFF}); };

  Halves peak(std::uint16_t{0});
#pragma GCC unroll 8
  for (std::size_t v = 0; v < vectors; ++v) peak = greater(peak, magnitude(halves_at(v)));
  const std::uint16_t top = fold_max(peak.data) >> kCodeShift;
  const std::uint16_t base = top > kSpan ? top - kSpan : 0;

#pragma GCC unroll 8
  for (std::size_t v = 0; v < vectors; ++v) {
    const Halves x = halves_at(v);
    const Halves above_base = subtract_to_zero(magnitude(x) >> kCodeShift, Halves(base));
    store_bytes(bytes + v * Halves::size,
                Signed ? (above_base + above_base) | (x >> 15) : above_base);
  }
  return base;
}

// Writes the first `count` values, padded with zeros to a whole vector, and returns the base.
template <bool Signed>
[[gnu::noinline, gnu::flatten]] std::uint16_t encode_block(PendingBlock &block, std::size_t count,
                                                           std::byte *bytes) {
  if (count == kBlock) return encode_vectors<Signed>(block, kBlock / Halves::size, bytes);
  store_register(&block.halves[count], Halves(std::uint16_t{0}));
  return encode_vectors<Signed>(block, divide_up(count, Halves::size), bytes);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
