// operations.hpp for SSE2, AVX2 and AVX-512. Intrinsics stand where xsimd has no operation, and
// where some version of it gives another result: its fma may be unfused, and its min and max differ
// on NaN.
#pragma once

#include <array>
#include <bit>

#include "simd/isa/register.hpp"
#if !defined(__AVX512F__)
#include "simd/isa/padded_memory.hpp"
#endif
#if !defined(__AVX2__)
#include "simd/isa/software_fp16.hpp"
#endif

#if defined(__AVX512F__)
#define OPTSTEP_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define OPTSTEP_X86(name) _mm256_##name
#else
#define OPTSTEP_X86(name) _mm_##name
#endif

// NOLINTBEGIN(portability-simd-intrinsics)
namespace optstep::OPTSTEP_ISA {
namespace {

// ---- Arithmetic

#if defined(__FMA__)
inline constexpr bool kHasFma = true;
inline Floats fused(Floats a, Floats b, Floats c) { return OPTSTEP_X86(fmadd_ps)(a, b, c); }
inline Doubles fused(Doubles a, Doubles b, Doubles c) { return OPTSTEP_X86(fmadd_pd)(a, b, c); }
inline Floats fused_minus(Floats a, Floats b, Floats c) { return OPTSTEP_X86(fnmadd_ps)(a, b, c); }
inline Doubles fused_minus(Doubles a, Doubles b, Doubles c) {
  return OPTSTEP_X86(fnmadd_pd)(a, b, c);
}
#else
inline constexpr bool kHasFma = false;
template <class T>
inline Register<T> fused(Register<T> a, Register<T> b, Register<T> c) {
  return a * b + c;
}
template <class T>
inline Register<T> fused_minus(Register<T> a, Register<T> b, Register<T> c) {
  return c - a * b;
}
#endif
template <class T>
inline Register<T> root(Register<T> x) {
  return xsimd::sqrt(x);
}
template <class T>
inline Register<T> quotient(Register<T> a, Register<T> b) {
  return a / b;
}
inline Floats lesser(Floats a, Floats b) { return OPTSTEP_X86(min_ps)(a, b); }
inline Doubles lesser(Doubles a, Doubles b) { return OPTSTEP_X86(min_pd)(a, b); }
inline Floats greater(Floats a, Floats b) { return OPTSTEP_X86(max_ps)(a, b); }
inline Doubles greater(Doubles a, Doubles b) { return OPTSTEP_X86(max_pd)(a, b); }
inline Halves greater(Halves a, Halves b) { return OPTSTEP_X86(max_epi16)(a, b); }
inline Halves subtract_to_zero(Halves a, Halves b) { return OPTSTEP_X86(subs_epu16)(a, b); }

// ---- Across the lanes

inline float fold_sum(__m128 x) {
  x = _mm_add_ps(x, _mm_movehl_ps(x, x));
  return x[0] + x[1];
}
inline double fold_sum(__m128d x) { return x[0] + x[1]; }
inline std::uint16_t fold_max(__m128i x) {
  x = _mm_max_epi16(x, _mm_srli_si128(x, 8));
  x = _mm_max_epi16(x, _mm_srli_si128(x, 4));
  return _mm_cvtsi128_si32(_mm_max_epi16(x, _mm_srli_si128(x, 2)));
}
#if defined(__AVX2__)
inline float fold_sum(__m256 x) {
  return fold_sum(_mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1));
}
inline double fold_sum(__m256d x) {
  return fold_sum(_mm256_castpd256_pd128(x) + _mm256_extractf128_pd(x, 1));
}
inline std::uint16_t fold_max(__m256i x) {
  return fold_max(_mm_max_epi16(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
}
#endif
#if defined(__AVX512F__)
inline float fold_sum(__m512 x) {
  return fold_sum(_mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1));
}
inline double fold_sum(__m512d x) {
  return fold_sum(_mm512_castpd512_pd256(x) + _mm512_extractf64x4_pd(x, 1));
}
inline std::uint16_t fold_max(__m512i x) {
  return fold_max(_mm256_max_epi16(_mm512_castsi512_si256(x), _mm512_extracti64x4_epi64(x, 1)));
}
#endif

// ---- Memory

#if defined(__AVX512F__)
inline __mmask64 byte_mask(std::size_t bytes) { return ~0ULL >> (kRegisterBytes - bytes); }
template <class T>
inline Register<T> load_short(const void *from, std::size_t bytes) {
  return reinterpret<T>(Words(_mm512_maskz_loadu_epi8(byte_mask(bytes), from)));
}
template <class T>
inline void store_short(void *to, Register<T> x, std::size_t bytes) {
  _mm512_mask_storeu_epi8(to, byte_mask(bytes), reinterpret<std::uint32_t>(x));
}
#endif

// ---- Changes of width

#if defined(__AVX512F__)
// Lane i holds First + Step (i / Repeat).
template <int First, int Step, int Repeat>
inline Halves lane_numbers() {
  static constexpr auto kLanes = [] {
    std::array<std::uint16_t, Halves::size> lanes{};
    for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i] = First + Step * (i / Repeat);
    return std::bit_cast<std::array<std::int64_t, 8>>(lanes);
  }();
  return __m512i{kLanes[0], kLanes[1], kLanes[2], kLanes[3],
                 kLanes[4], kLanes[5], kLanes[6], kLanes[7]};
}
inline Words low_words(Halves x) {
  return _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, lane_numbers<0, 1, 2>(), x);
}
inline Words high_words(Halves x) {
  return _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, lane_numbers<16, 1, 2>(), x);
}
inline Halves upper_halves(Words low, Words high) {
  return _mm512_permutex2var_epi16(low, lane_numbers<1, 2, 1>(), high);
}
inline Halves load_bytes(const void *from) {
  return _mm512_cvtepu8_epi16(_mm256_loadu_si256(static_cast<const __m256i *>(from)));
}
inline void store_bytes(void *to, Halves x) {
  _mm256_storeu_si256(static_cast<__m256i *>(to), _mm512_cvtepi16_epi8(x));
}
inline Floats low_fp16(Halves x) { return _mm512_cvtph_ps(_mm512_castsi512_si256(x)); }
inline Floats high_fp16(Halves x) { return _mm512_cvtph_ps(_mm512_extracti64x4_epi64(x, 1)); }
template <int Rounding = _MM_FROUND_TO_NEAREST_INT>
inline Halves to_fp16(Floats low, Floats high) {
  return _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(low, Rounding)),
                            _mm512_cvtps_ph(high, Rounding), 1);
}
#elif defined(__AVX2__)
inline constexpr int kSwapMiddle = 0xD8;  // undoes the way AVX2 packs each 128 bits apart
inline Words low_words(Halves x) {
  return _mm256_unpacklo_epi16(_mm256_setzero_si256(), _mm256_permute4x64_epi64(x, kSwapMiddle));
}
inline Words high_words(Halves x) {
  return _mm256_unpackhi_epi16(_mm256_setzero_si256(), _mm256_permute4x64_epi64(x, kSwapMiddle));
}
inline Halves upper_halves(Words low, Words high) {
  return _mm256_permute4x64_epi64(_mm256_packus_epi32(low >> 16, high >> 16), kSwapMiddle);
}
inline Halves load_bytes(const void *from) {
  return _mm256_cvtepu8_epi16(_mm_loadu_si128(static_cast<const __m128i *>(from)));
}
inline void store_bytes(void *to, Halves x) {
  _mm_storeu_si128(static_cast<__m128i *>(to),
                   _mm_packus_epi16(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
}
inline Floats low_fp16(Halves x) { return _mm256_cvtph_ps(_mm256_castsi256_si128(x)); }
inline Floats high_fp16(Halves x) { return _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)); }
template <int Rounding = _MM_FROUND_TO_NEAREST_INT>
inline Halves to_fp16(Floats low, Floats high) {
  return _mm256_set_m128i(_mm256_cvtps_ph(high, Rounding), _mm256_cvtps_ph(low, Rounding));
}
#else
inline Words low_words(Halves x) { return _mm_unpacklo_epi16(_mm_setzero_si128(), x); }
inline Words high_words(Halves x) { return _mm_unpackhi_epi16(_mm_setzero_si128(), x); }
inline Halves upper_halves(Words low, Words high) {
  return _mm_packs_epi32(_mm_srai_epi32(low, 16), _mm_srai_epi32(high, 16));
}
inline Halves load_bytes(const void *from) {
  return _mm_unpacklo_epi8(_mm_loadl_epi64(static_cast<const __m128i *>(from)),
                           _mm_setzero_si128());
}
inline void store_bytes(void *to, Halves x) {
  _mm_storel_epi64(static_cast<__m128i *>(to), _mm_packus_epi16(x, x));
}
#endif

#if defined(__AVX2__)
inline constexpr bool kConvertsFp16 = true;
inline Halves truncate_to_fp16(Floats low, Floats high) {
  return to_fp16<_MM_FROUND_TO_ZERO>(low, high);
}
#endif

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
// NOLINTEND(portability-simd-intrinsics)

#undef OPTSTEP_X86
