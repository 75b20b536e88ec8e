// Rounding floats to fewer bits: add noise below the last bit kept, then truncate. Uniform noise
// rounds without bias, so no update is too small to count; half a unit rounds to nearest.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

using Bits = Vec<std::uint32_t>;

// The bits of a float that each format drops.
inline constexpr unsigned kBf16Drops = 16;
inline constexpr unsigned kFp16Drops = 13;
inline constexpr unsigned kCodeDrops = 21;

// The finalizer of SplitMix64.
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31U);
}

constexpr std::uint64_t combine(std::uint64_t hash, std::uint64_t x) {
  return mix(hash + (x + 1) * 0x9E3779B97F4A7C15U);
}

// The hashes from which one block's arrays draw their noise. Results depend on these numbers, so
// they are fixed.
struct BlockNoise {
  static constexpr std::size_t kStreams = 5;
  static constexpr std::size_t kOfParams = 4;

  std::uint64_t key;
  std::uint64_t block;

  [[nodiscard]] std::uint64_t of_params() const {
    return combine(key, block * kStreams + kOfParams);
  }
  [[nodiscard]] std::uint64_t of_slot(std::size_t slot) const {
    return slot < kOfParams ? combine(key, block * kStreams + slot) : combine(of_params(), slot);
  }
};

// An element's noise is its entry here XOR one hash of its block. The hash makes the noise uniform
// and new at each step; the table makes it differ between neighbours.
template <unsigned Drops>
alignas(64) inline constexpr auto kNoiseTable = [] {
  std::array<std::uint32_t, kBlock + kMaxLanes> table{};
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = combine(0, i) >> (64 - Drops);
  return table;
}();

template <unsigned Drops>
inline Bits random_noise(std::size_t index, Bits block_hash) {
  return Bits::load(&kNoiseTable<Drops>[index % kBlock]) ^ block_hash;
}

// Ties go to even.
template <unsigned Drops>
inline Bits nearest_noise(Vec<float> x) {
  return Bits((1U << (Drops - 1)) - 1) + ((x.bits_as<std::uint32_t>() >> Drops) & Bits(1));
}

inline Vec<float> from_upper_halves(Halves x) {
  return Bits(low_words(x), high_words(x)).bits_as<float>();
}

inline Vec<float> from_fp16_halves(Halves x) { return {low_fp16(x), high_fp16(x)}; }

inline Halves round_to_upper_halves(Vec<float> x, Bits noise) {
  const Bits sum = x.bits_as<std::uint32_t>() + noise;
  return upper_halves(sum.low, sum.high);
}

// Rounding to fp16 saturates here.
inline constexpr float kLargestFp16 = 65504;

inline Halves nearest_fp16(Vec<float> x) {
  using V = Vec<float>;
  const V clamped = min(V(kLargestFp16), max(V(-kLargestFp16), x));
  return to_fp16(clamped.low, clamped.high);
}

inline Halves round_to_fp16(Vec<float> x, Bits noise) {
  using V = Vec<float>;
  const V size = min(V(kLargestFp16), abs(x));
  // Subnormal halves are spaced as the lowest normal ones are, so they round among those.
  const V lift = if_less(size, V(0x1p-14F), V(0x1p-14F), V(0));
  const Bits lifted = (size + lift).bits_as<std::uint32_t>();
  const Bits kept = (lifted + noise) & Bits(~0U << kFp16Drops);
  const V rounded = copysign(kept.bits_as<float>() - lift, x);
  return to_fp16(rounded.low, rounded.high);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
