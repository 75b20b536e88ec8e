// Adding to a float without losing what is below its last bit.
//
// Rounded to nearest, a slow average or a small decay stalls once each change is under half a unit
// in the last place. So an offset of up to half a unit joins the change before the sum is rounded.
// The offsets of successive steps cover that range evenly, which keeps the error of n equal changes
// to about log n units.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace optstep {

// As Vec has it, for single numbers.
template <std::floating_point T>
[[gnu::always_inline]] inline T binade(T x) {
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<T>(std::bit_cast<Word>(x) &
                          std::bit_cast<Word>(-std::numeric_limits<T>::infinity()));
}

// V is a vector or a single number.
template <class V>
struct Dither {
  V units;  // the offset, as a share of the power of two below a number
  V side;   // 1, or just under 1 when the offset is towards zero

  // Never enough to move x by itself. Floats are twice as dense below a power of two as above it,
  // and `side` picks the spacing that lies in the offset's direction.
  [[nodiscard]] V offset(V x) const { return units * binade(x * side); }

  // Cheaper, for an x on its way to 0 anyway. It may take a power of two one float inwards.
  [[nodiscard]] V inward_offset(V x) const { return units * binade(x); }

  // x + a b
  [[nodiscard]] V add(V x, V a, V b) const { return x + fma(a, b, offset(x)); }
};

// For arithmetic in T. Doubles have bits to spare, and get no offset.
template <class T, class V = T>
[[gnu::always_inline]] inline Dither<V> dither_at(std::uint64_t step) {
  constexpr std::uint32_t kGoldenRatio = 0x9E3779B9;  // its fraction, times 2^32
  const auto fraction = static_cast<std::int32_t>(static_cast<std::uint32_t>(step) * kGoldenRatio);
  // An odd number of 2^-24ths, so exact and short of a tie.
  const T units = static_cast<T>(fraction >> 8 | 1) * T(sizeof(T) == 4 ? 0x1p-47 : 0);
  return {V(units), V(T(fraction < 0 ? 1 - 0x1p-24 : 1))};
}

}  // namespace optstep
