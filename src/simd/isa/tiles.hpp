// What matrix products need of an ISA beyond its arithmetic: the shape of a register tile, a
// shuffle to transpose with, and a product of bf16 pairs where there is one.
#pragma once

#include <array>
#include <cstddef>

#include "simd/isa/operations.hpp"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace optstep::OPTSTEP_ISA {
namespace {

// A tile of sums, a row of the right factor and one element of the left must all fit in registers.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr std::size_t kTileRows = 8;
#else
inline constexpr std::size_t kTileRows = 4;
#endif
inline constexpr std::size_t kTileRegisters = 3;

// Each 32 bits of a and b hold two bf16. Adds the product of the upper ones to `sums`, and then
// that of the lower ones, exactly as two FMAs would.
#if defined(__AVX512BF16__)
inline constexpr bool kMultipliesPairs = true;
inline Floats add_pair_products(Floats a, Floats b, Floats sums) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a.data, (__m512bh)b.data);
}
// Such pairs, from floats rounded to nearest.
inline Floats nearest_pairs(Floats lower, Floats upper) {
  const __m512i order = _mm512_add_epi32(lane_numbers<0, 1, 2>(), _mm512_set1_epi32(16 << 16));
  return (__m512)_mm512_permutexvar_epi16(order, (__m512i)_mm512_cvtne2ps_pbh(upper, lower));
}
#else
inline constexpr bool kMultipliesPairs = false;
#endif

// The lanes a0 b0 a1 b1 and so on, in two registers.
#if defined(__AVX512F__)
inline std::array<Floats, 2> interleave(Floats a, Floats b) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  return {_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)};
}
inline std::array<Doubles, 2> interleave(Doubles a, Doubles b) {
  return {_mm512_permutex2var_pd(a, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), b),
          _mm512_permutex2var_pd(a, _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15), b)};
}
#elif defined(__AVX2__)
inline std::array<Floats, 2> interleave(Floats a, Floats b) {
  const __m256 low = _mm256_unpacklo_ps(a, b);
  const __m256 high = _mm256_unpackhi_ps(a, b);
  return {_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31)};
}
inline std::array<Doubles, 2> interleave(Doubles a, Doubles b) {
  const __m256d low = _mm256_unpacklo_pd(a, b);
  const __m256d high = _mm256_unpackhi_pd(a, b);
  return {_mm256_permute2f128_pd(low, high, 0x20), _mm256_permute2f128_pd(low, high, 0x31)};
}
#else
// Compilers make one shuffle of each half of this, for registers of 128 bits.
template <class T>
inline std::array<Register<T>, 2> interleave(Register<T> a, Register<T> b) {
  constexpr std::size_t kLanes = Register<T>::size;
  std::array<T, 2 * kLanes> apart;
  std::array<T, 2 * kLanes> mixed;
  store_register(&apart[0], a);
  store_register(&apart[kLanes], b);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] = apart[i / 2 + i % 2 * kLanes];
  return {load_register<T>(&mixed[0]), load_register<T>(&mixed[kLanes])};
}
#endif

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
// NOLINTEND(portability-simd-intrinsics)
