// Half precision for an ISA that has no conversion. A half is the upper 16 bits of a word. The ISA
// defines `lesser` and the changes of width, which are declared here.
#pragma once

#include <limits>

#include "simd/isa/register.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

inline Floats lesser(Floats a, Floats b);
inline Words low_words(Halves x);
inline Words high_words(Halves x);
inline Halves upper_halves(Words low, Words high);

inline constexpr bool kConvertsFp16 = false;
inline constexpr std::uint32_t kFp16Rebias = (127U - 15U) << 23U;

// A subnormal half is the float 2^-14 (1 + fraction), less 2^-14, so no float denormal arises.
[[gnu::noinline]] inline Floats from_fp16(Words upper) {
  const Floats least_normal(0x1p-14F);
  const Words shifted = ((upper & Words(0x7FFF0000U)) >> 3) + Words(kFp16Rebias);
  Floats x = reinterpret<float>(shifted);
  const Floats subnormal = reinterpret<float>(shifted + Words(1U << 23U)) - least_normal;
  const Floats special = reinterpret<float>(shifted + Words(kFp16Rebias));
  x = select(x < least_normal, subnormal, select(x < Floats(0x1p16F), x, special));
  return x | reinterpret<float>(upper & Words(0x80000000U));
}

template <bool Truncates>
[[gnu::noinline]] inline Words to_fp16(Floats x) {
  const Floats infinity(std::numeric_limits<float>::infinity());
  Floats size = lesser(abs(x), Floats(0x1.8p16F));  // NaN becomes a half NaN
  if (Truncates) size = select(abs(x) < infinity, lesser(size, Floats(65504.0F)), size);
  size = select(abs(x) == infinity, Floats(0x1p16F), size);
  // The floats just above 1/2 are spaced as subnormal halves are, so the sum rounds among those.
  Floats sum = size + Floats(0.5F);
  if (Truncates) sum = select(size < sum - Floats(0.5F), sum - Floats(0x1p-24F), sum);
  const Words subnormal = reinterpret<std::uint32_t>(sum);
  const Words bits = reinterpret<std::uint32_t>(size) - Words(kFp16Rebias);
  const Words normal = (Truncates ? bits : bits + Words(0xFFFU) + ((bits >> 13) & Words(1U))) << 3;
  const Floats upper = select(size < Floats(0x1p-14F), reinterpret<float>(subnormal << 16),
                              reinterpret<float>(normal));
  return reinterpret<std::uint32_t>(upper | (x & Floats(-0.0F)));
}

inline Floats low_fp16(Halves x) { return from_fp16(low_words(x)); }
inline Floats high_fp16(Halves x) { return from_fp16(high_words(x)); }
inline Halves to_fp16(Floats low, Floats high) {
  return upper_halves(to_fp16<false>(low), to_fp16<false>(high));
}
inline Halves truncate_to_fp16(Floats low, Floats high) {
  return upper_halves(to_fp16<true>(low), to_fp16<true>(high));
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
