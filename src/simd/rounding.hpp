// Rounding floats to fewer bits: add noise below the last bit kept, then truncate. Uniform noise
// rounds without bias, so no update is too small to count; half a unit rounds to nearest.
#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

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

template <unsigned Count>
inline constexpr std::uint32_t kLowBits = ~0U >> (32 - Count);

// The two ways to round. Each gives the noise for a format that drops so many bits.
struct Nearest {
  // Ties go to even.
  template <unsigned Drops>
  [[nodiscard]] Bits noise(Vec<float> x) const {
    return Bits(kLowBits<Drops - 1>) + ((x.bits_as<std::uint32_t>() >> Drops) & Bits(1));
  }
  [[nodiscard]] Bits noise_for_square(Vec<float> x) const { return noise<kCodeDrops>(x); }
};

template <unsigned Width>
struct Stochastic {
  Bits bits;  // the low Width of each are uniform, and the rest are 0
  Bits lift;  // 0, or half a unit of an 8-bit code

  template <unsigned Drops>
  [[nodiscard]] Bits noise(Vec<float> /*x*/) const {
    return Drops == Width ? bits : bits & Bits(kLowBits<Drops>);
  }

  // Steps divide by the root of a second moment, so under unbiased noise as coarse as an 8-bit
  // code's they come out too large. The lift makes the odds about fair in the logarithm instead.
  [[nodiscard]] Bits noise_for_square(Vec<float> x) const { return noise<kCodeDrops>(x) | lift; }

  // Parameters outlive a step count, which a reset or a new handle takes back to 0. They would meet
  // the same noise again, and those that it did not move the first time would never move. So their
  // noise also depends on the gradient, whose bits the product spreads downwards.
  [[nodiscard]] Stochastic<32> mixed_with(Vec<float> gradient) const {
    return {bits ^ (gradient * Vec<float>(std::numbers::phi_v<float>)).bits_as<std::uint32_t>(),
            lift};
  }
};

// An element's random bits are its entry in a table XOR one hash of its block. The hash makes them
// uniform and new at each step; the table makes them differ between neighbours. They serve all of
// the element's arrays, each of which is rounded without bias whatever the others do.
template <unsigned Width>
class BlockNoise {
 public:
  explicit BlockNoise(std::uint64_t hash)
      : hash_(static_cast<std::uint32_t>(hash) & kLowBits<Width>),
        lift_(hash < kLiftBelow ? 1U << (kCodeDrops - 1) : 0) {}

  [[nodiscard]] Stochastic<Width> at(std::size_t index) const {
    return {Bits::load(&kTable[index % kBlock]) ^ hash_, lift_};
  }

 private:
  // One time in ten, which is half of the mean gap between codes, relative to their size.
  static constexpr std::uint64_t kLiftBelow = UINT64_MAX / 10;
  alignas(64) static constexpr auto kTable = [] {
    std::array<std::uint32_t, kBlock + kMaxLanes> table{};
    for (std::size_t i = 0; i < table.size(); ++i) table[i] = combine(0, i) & kLowBits<Width>;
    return table;
  }();

  Bits hash_;
  Bits lift_;
};

inline Vec<float> from_upper_halves(Halves x) {
  return Bits(low_words(x), high_words(x)).bits_as<float>();
}

inline Vec<float> from_fp16_halves(Halves x) { return {low_fp16(x), high_fp16(x)}; }

// Noise would carry a NaN's full payload into the sign. A caller's f32 or fp16 can bring one.
inline Vec<float> without_payload(Vec<float> x) {
  return if_less(abs(x), Vec<float>(INFINITY), x, x & Bits(0xFFC00000).bits_as<float>());
}

inline Halves round_to_upper_halves(Vec<float> x, Bits noise) {
  const Bits sum = x.bits_as<std::uint32_t>() + noise;
  return upper_halves(sum.low, sum.high);
}

// Both ways of rounding to fp16 stop at its largest value, unless x is infinite already.
inline Halves nearest_fp16(Vec<float> x) {
  using V = Vec<float>;
  constexpr float kLargestFp16 = 65504;
  const V clamped = min(V(kLargestFp16), max(V(-kLargestFp16), x));
  const V kept = fma(x, V(FLT_MIN), clamped);  // adds too little to count, or an infinity
  return to_fp16(kept.low, kept.high);
}

// The noise is added as a float, since subnormal halves are all spaced as those at 2^-14 are.
inline Halves round_to_fp16(Vec<float> x, Bits noise) {
  using V = Vec<float>;
  // Never 0, which times an infinite x would be NaN.
  const V share = (noise | V(1 + FLT_EPSILON).bits_as<std::uint32_t>()).bits_as<float>() - V(1);
  const V size = x & V(INFINITY);  // its exponent alone
  const V noisy = fma(share, copysign(max(V(0x1p-14F), size), x), x);
  return truncate_to_fp16(noisy.low, noisy.high);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
