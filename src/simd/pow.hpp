// Powers of vectors. xsimd's pow fuses its products on some ISAs only, so its bits would differ.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// The first coefficient is the constant term.
template <class T, std::size_t N>
inline Vec<T> polynomial(const std::array<double, N> &coefficients, Vec<T> x) {
  Vec<T> sum(static_cast<T>(coefficients.back()));
#pragma GCC unroll 16
  for (std::size_t i = 2; i <= N; ++i)
    sum = fma(sum, x, Vec<T>(static_cast<T>(coefficients[N - i])));
  return sum;
}

// log2((1 + z) / (1 - z)) / z, as a series in z^2. It has T's precision for |z| up to 0.172.
template <class T>
inline constexpr auto kLog2Series = [] {
  std::array<double, sizeof(T) == 4 ? 5 : 10> series{};
  for (std::size_t i = 0; i < series.size(); ++i)
    series[i] = 2 * std::numbers::log2e / static_cast<double>(2 * i + 1);
  return series;
}();

// 2^x. It has T's precision for |x| up to 1/2.
template <class T>
inline constexpr auto kExp2Series = [] {
  std::array<double, sizeof(T) == 4 ? 8 : 14> series{1};
  for (std::size_t i = 1; i < series.size(); ++i)
    series[i] = series[i - 1] * std::numbers::ln2 / static_cast<double>(i);
  return series;
}();

// For a normal x above 0 and an exponent in [0, 1], to a few units in the last place.
template <class T>
inline Vec<T> pow(Vec<T> x, Vec<T> exponent) {
  using V = Vec<T>;
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  constexpr T kBias = std::numeric_limits<T>::max_exponent - 1;
  // From here on, a T is an integer that stands in its own lowest bits.
  constexpr T kIntegers = Word{1} << kFractionBits;

  // x is mantissa / sqrt(2) times 2^whole.
  const V mantissa = (x ^ binade(x)) | V(1);
  const V biased =
      (x.template bits_as<Word>() >> kFractionBits).template bits_as<T>() | V(kIntegers);
  const V whole = biased - V(kIntegers + kBias) + V(0.5);
  const V centre(std::numbers::sqrt2_v<T>);
  const V z = (mantissa - centre) / (mantissa + centre);
  const V rest = exponent * z * polynomial(kLog2Series<T>, z * z);

  // The result is 2^(exponent whole + rest), and `rounded` holds the nearest integer power.
  const V rounded = fma(exponent, whole, rest) + V(kIntegers + kBias);
  const V fraction = fma(exponent, whole, V(kIntegers + kBias) - rounded) + rest;
  const V scale = (rounded.template bits_as<Word>() << kFractionBits).template bits_as<T>();
  return saturate(scale * polynomial(kExp2Series<T>, fraction));
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
