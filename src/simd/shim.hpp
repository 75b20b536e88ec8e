// Every difference between ISAs, and between versions of xsimd, is in this file. The compiler's
// flags choose the ISA, and OPTSTEP_ISA names the namespace.
//
// Intrinsics stand where xsimd has no operation, and where some version of it gives another result:
// its fma may be unfused, its NEON roots and quotients are estimates, and its min and max differ on
// NaN. Here `lesser` and `greater` return their second operand if either is NaN.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

// GCC 12 warns of the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop

// NOLINTBEGIN(portability-simd-intrinsics)
namespace optstep::OPTSTEP_ISA {
namespace {  // nothing built for one ISA may be the copy that the linker keeps for another

#if defined(__AVX512F__)
using Arch = xsimd::avx512bw;
#define OPTSTEP_X86(name) _mm512_##name
#elif defined(__AVX2__)
using Arch = xsimd::avx2;
#define OPTSTEP_X86(name) _mm256_##name
#elif defined(__SSE2__)
using Arch = xsimd::sse2;
#define OPTSTEP_X86(name) _mm_##name
#else
using Arch = xsimd::neon64;
#endif

template <class T>
using Batch = xsimd::batch<T, Arch>;
using Floats = Batch<float>;
using Doubles = Batch<double>;
using Words = Batch<std::uint32_t>;
using Halves = Batch<std::uint16_t>;  // as many as two Words have lanes

inline constexpr std::size_t kRegisterBytes = sizeof(Floats);

template <class To, class From>
inline Batch<To> reinterpret(Batch<From> x) {
  return (typename Batch<To>::register_type)x.data;  // NOLINT(google-readability-casting)
}

// ---- Arithmetic

#if defined(OPTSTEP_X86)
#if defined(__FMA__)
inline Floats fused(Floats a, Floats b, Floats c) { return OPTSTEP_X86(fmadd_ps)(a, b, c); }
inline Doubles fused(Doubles a, Doubles b, Doubles c) { return OPTSTEP_X86(fmadd_pd)(a, b, c); }
inline Floats fused_minus(Floats a, Floats b, Floats c) { return OPTSTEP_X86(fnmadd_ps)(a, b, c); }
inline Doubles fused_minus(Doubles a, Doubles b, Doubles c) {
  return OPTSTEP_X86(fnmadd_pd)(a, b, c);
}
#else
template <class T>
inline Batch<T> fused(Batch<T> a, Batch<T> b, Batch<T> c) {
  return a * b + c;
}
template <class T>
inline Batch<T> fused_minus(Batch<T> a, Batch<T> b, Batch<T> c) {
  return c - a * b;
}
#endif
template <class T>
inline Batch<T> root(Batch<T> x) {
  return xsimd::sqrt(x);
}
template <class T>
inline Batch<T> quotient(Batch<T> a, Batch<T> b) {
  return a / b;
}
inline Floats lesser(Floats a, Floats b) { return OPTSTEP_X86(min_ps)(a, b); }
inline Doubles lesser(Doubles a, Doubles b) { return OPTSTEP_X86(min_pd)(a, b); }
inline Floats greater(Floats a, Floats b) { return OPTSTEP_X86(max_ps)(a, b); }
inline Doubles greater(Doubles a, Doubles b) { return OPTSTEP_X86(max_pd)(a, b); }
// Of halves below 2^15.
inline Halves greater(Halves a, Halves b) { return OPTSTEP_X86(max_epi16)(a, b); }
inline Halves lesser(Halves a, Halves b) { return OPTSTEP_X86(min_epi16)(a, b); }
inline Halves subtract_to_zero(Halves a, Halves b) { return OPTSTEP_X86(subs_epu16)(a, b); }
#else
inline Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Doubles fused(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
inline Floats fused_minus(Floats a, Floats b, Floats c) { return vfmsq_f32(c, a, b); }
inline Doubles fused_minus(Doubles a, Doubles b, Doubles c) { return vfmsq_f64(c, a, b); }
inline Floats root(Floats x) { return vsqrtq_f32(x); }
inline Doubles root(Doubles x) { return vsqrtq_f64(x); }
inline Floats quotient(Floats a, Floats b) { return vdivq_f32(a, b); }
inline Doubles quotient(Doubles a, Doubles b) { return vdivq_f64(a, b); }
template <class T>
inline Batch<T> lesser(Batch<T> a, Batch<T> b) {
  return xsimd::select(a < b, a, b);
}
template <class T>
inline Batch<T> greater(Batch<T> a, Batch<T> b) {
  return xsimd::select(b < a, a, b);
}
inline Halves greater(Halves a, Halves b) { return vmaxq_u16(a, b); }
inline Halves lesser(Halves a, Halves b) { return vminq_u16(a, b); }
inline Halves subtract_to_zero(Halves a, Halves b) { return vqsubq_u16(a, b); }
#endif

// ---- Across the lanes. Sums fold by halves: lane i meets lane i + size / 2, and so on down.

#if defined(OPTSTEP_X86)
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
#else
inline float fold_sum(float32x4_t x) {
  return vaddv_f32(vadd_f32(vget_low_f32(x), vget_high_f32(x)));
}
inline double fold_sum(float64x2_t x) { return vaddvq_f64(x); }
inline std::uint16_t fold_max(uint16x8_t x) { return vmaxvq_u16(x); }
#endif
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

// ---- Memory, at any alignment. The short forms touch only `bytes` > 0, and load zeros after.

template <class T>
inline Batch<T> load_register(const void *from) {
  typename Batch<T>::register_type x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
inline void store_register(void *to, Batch<T> x) {
  const typename Batch<T>::register_type value = x;
  std::memcpy(to, &value, sizeof value);
}

#if defined(__AVX512F__)
inline __mmask64 byte_mask(std::size_t bytes) { return ~0ULL >> (kRegisterBytes - bytes); }
template <class T>
inline Batch<T> load_short(const void *from, std::size_t bytes) {
  return reinterpret<T>(Words(_mm512_maskz_loadu_epi8(byte_mask(bytes), from)));
}
template <class T>
inline void store_short(void *to, Batch<T> x, std::size_t bytes) {
  _mm512_mask_storeu_epi8(to, byte_mask(bytes), reinterpret<std::uint32_t>(x));
}
#else
// Copies up to a register's even number of bytes as two overlapping pieces.
template <std::size_t Piece = kRegisterBytes / 2>
inline void copy_short(std::byte *to, const std::byte *from, std::size_t bytes) {
  if (bytes >= Piece) {
    std::memcpy(to, from, Piece);
    std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
  } else if constexpr (Piece > 2) {
    copy_short<Piece / 2>(to, from, bytes);
  }
}
[[gnu::noinline]] inline Words load_short_words(const void *from, std::size_t bytes) {
  if (bytes == kRegisterBytes) return load_register<std::uint32_t>(from);
  std::array<std::byte, kRegisterBytes> padded{};
  copy_short(padded.data(), static_cast<const std::byte *>(from), bytes);
  return load_register<std::uint32_t>(padded.data());
}
[[gnu::noinline]] inline void store_short_words(void *to, Words x, std::size_t bytes) {
  std::array<std::byte, kRegisterBytes> padded;
  store_register(padded.data(), x);
  copy_short(static_cast<std::byte *>(to), padded.data(), bytes);
}
template <class T>
inline Batch<T> load_short(const void *from, std::size_t bytes) {
  return reinterpret<T>(load_short_words(from, bytes));
}
template <class T>
inline void store_short(void *to, Batch<T> x, std::size_t bytes) {
  store_short_words(to, reinterpret<std::uint32_t>(x), bytes);
}
#endif

// ---- Changes of width, keeping the order of the lanes.
//   low_words, high_words   halves as the upper 16 bits of words, and upper_halves the reverse
//   load_bytes, store_bytes bytes as halves
//   low_fp16, high_fp16     IEEE half precision as floats, and to_fp16 the reverse, to nearest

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
inline Halves to_fp16(Floats low, Floats high) {
  return _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(low, 0)),
                            _mm512_cvtps_ph(high, 0), 1);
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
inline Halves to_fp16(Floats low, Floats high) {
  return _mm256_set_m128i(_mm256_cvtps_ph(high, 0), _mm256_cvtps_ph(low, 0));
}
#elif defined(__SSE2__)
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
// SSE2 has no conversion. A subnormal half is the float 2^-14 (1 + fraction), less 2^-14, so no
// float denormal arises.
inline constexpr std::uint32_t kFp16Rebias = (127U - 15U) << 23U;
[[gnu::noinline]] inline Floats from_fp16(Words upper) {
  const Floats least_normal(0x1p-14F);
  const Words shifted = ((upper & Words(0x7FFF0000U)) >> 3) + Words(kFp16Rebias);
  Floats x = reinterpret<float>(shifted);
  const Floats subnormal = reinterpret<float>(shifted + Words(1U << 23U)) - least_normal;
  const Floats special = reinterpret<float>(shifted + Words(kFp16Rebias));
  x = xsimd::select(x < least_normal, subnormal, xsimd::select(x < Floats(0x1p16F), x, special));
  return x | reinterpret<float>(upper & Words(0x80000000U));
}
[[gnu::noinline]] inline Words to_fp16(Floats x) {
  const Floats size = lesser(xsimd::abs(x), Floats(0x1.8p16F));  // NaN becomes a half NaN
  // The floats just above 1/2 are spaced as subnormal halves are, so the sum rounds among those.
  const Words subnormal = reinterpret<std::uint32_t>(size + Floats(0.5F));
  const Words bits = reinterpret<std::uint32_t>(size) - Words(kFp16Rebias);
  const Words normal = (bits + Words(0xFFFU) + ((bits >> 13) & Words(1U))) << 3;
  const Floats upper = xsimd::select(size < Floats(0x1p-14F), reinterpret<float>(subnormal << 16),
                                     reinterpret<float>(normal));
  return reinterpret<std::uint32_t>(upper | (x & Floats(-0.0F)));
}
inline Floats low_fp16(Halves x) { return from_fp16(low_words(x)); }
inline Floats high_fp16(Halves x) { return from_fp16(high_words(x)); }
inline Halves to_fp16(Floats low, Floats high) { return upper_halves(to_fp16(low), to_fp16(high)); }
#else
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
inline Floats low_fp16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16(x))); }
inline Floats high_fp16(Halves x) { return vcvt_high_f32_f16(vreinterpretq_f16_u16(x)); }
inline Halves to_fp16(Floats low, Floats high) {
  return vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(low), high));
}
#endif

#undef OPTSTEP_X86

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
// NOLINTEND(portability-simd-intrinsics)
