// operations.hpp for 64-bit Arm. Intrinsics stand where xsimd has no operation, and where some
// version of it gives another result: its fma may be unfused, and its roots and quotients
// estimates.
#pragma once

#include "simd/isa/padded_memory.hpp"
#include "simd/isa/register.hpp"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace optstep::OPTSTEP_ISA {
namespace {

// ---- Arithmetic

inline constexpr bool kHasFma = true;
inline Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Doubles fused(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
inline Floats fused_minus(Floats a, Floats b, Floats c) { return vfmsq_f32(c, a, b); }
inline Doubles fused_minus(Doubles a, Doubles b, Doubles c) { return vfmsq_f64(c, a, b); }
inline Floats root(Floats x) { return vsqrtq_f32(x); }
inline Doubles root(Doubles x) { return vsqrtq_f64(x); }
inline Floats quotient(Floats a, Floats b) { return vdivq_f32(a, b); }
inline Doubles quotient(Doubles a, Doubles b) { return vdivq_f64(a, b); }
template <class T>
inline Register<T> lesser(Register<T> a, Register<T> b) {
  return xsimd::select(a < b, a, b);
}
template <class T>
inline Register<T> greater(Register<T> a, Register<T> b) {
  return xsimd::select(b < a, a, b);
}
inline Halves greater(Halves a, Halves b) { return vmaxq_u16(a, b); }
inline Halves subtract_to_zero(Halves a, Halves b) { return vqsubq_u16(a, b); }

// ---- Across the lanes

inline float fold_sum(float32x4_t x) {
  return vaddv_f32(vadd_f32(vget_low_f32(x), vget_high_f32(x)));
}
inline double fold_sum(float64x2_t x) { return vaddvq_f64(x); }
inline std::uint16_t fold_max(uint16x8_t x) { return vmaxvq_u16(x); }

// ---- Changes of width

inline Words low_words(Halves x) { return vshll_n_u16(vget_low_u16(x), 16); }
inline Words high_words(Halves x) { return vshll_n_u16(vget_high_u16(x), 16); }
inline Halves upper_halves(Words low, Words high) {
  return vuzp2q_u16(vreinterpretq_u16_u32(low), vreinterpretq_u16_u32(high));
}
inline Halves load_bytes(const void *from) {
  return vmovl_u8(vld1_u8(static_cast<const std::uint8_t *>(from)));
}
inline void store_bytes(void *to, Halves x) {
  vst1_u8(static_cast<std::uint8_t *>(to), vmovn_u16(x));
}
inline constexpr bool kConvertsFp16 = true;
inline Floats low_fp16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(x))); }
inline Floats high_fp16(Halves x) { return vcvt_high_f32_f16(vreinterpretq_f16_u16(x)); }
inline Halves to_fp16(Floats low, Floats high) {
  return vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(low), high));
}
// Rounds to nearest, and steps back where that went outwards.
inline Halves truncate_to_fp16(Floats low, Floats high) {
  const auto steps_back = [](Floats x, Floats rounded) {
    const Floats upper_one = reinterpret<float>(Words(1U << 16U));
    return reinterpret<std::uint32_t>(select(abs(x) < abs(rounded), upper_one, Floats(0.0F)));
  };
  const Halves nearest = to_fp16(low, high);
  return nearest -
         upper_halves(steps_back(low, low_fp16(nearest)), steps_back(high, high_fp16(nearest)));
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
// NOLINTEND(portability-simd-intrinsics)
