// operations.hpp for any CPU, a lane at a time.
#pragma once

#include <cmath>

#include "platform/compiler.hpp"
#include "simd/isa/padded_memory.hpp"
#include "simd/isa/register.hpp"
#include "simd/isa/software_fp16.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// The register whose lane i is lane(i).
template <class T, class Lane>
inline Register<T> from_lanes(const Lane &lane) {
  typename Register<T>::register_type x{};
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Register<T>::size; ++i) x[i] = lane(i);
  return x;
}

// ---- Arithmetic

// In software an FMA would cost as much as the rest of a step.
inline constexpr bool kHasFma = kTargetHasFma;

template <class T>
inline Register<T> fused(Register<T> a, Register<T> b, Register<T> c) {
  if constexpr (!kHasFma) return a * b + c;
  return from_lanes<T>([&](std::size_t i) { return std::fma(a.data[i], b.data[i], c.data[i]); });
}
template <class T>
inline Register<T> fused_minus(Register<T> a, Register<T> b, Register<T> c) {
  return fused<T>(-a.data, b, c);
}
template <class T>
inline Register<T> root(Register<T> x) {
  return from_lanes<T>([&](std::size_t i) { return std::sqrt(x.data[i]); });
}
template <class T>
inline Register<T> quotient(Register<T> a, Register<T> b) {
  return a / b;
}
inline Floats lesser(Floats a, Floats b) { return select(a < b, a, b); }
template <class T>
inline Register<T> lesser(Register<T> a, Register<T> b) {
  return select(a < b, a, b);
}
template <class T>
inline Register<T> greater(Register<T> a, Register<T> b) {
  return select(b < a, a, b);
}
inline Halves subtract_to_zero(Halves a, Halves b) { return greater(a, b) - b; }

// ---- Across the lanes

inline float fold_sum(Floats::register_type x) { return (x[0] + x[2]) + (x[1] + x[3]); }
inline double fold_sum(Doubles::register_type x) { return x[0] + x[1]; }
inline std::uint16_t fold_max(Halves::register_type x) {
  std::uint16_t most = 0;
  for (std::size_t i = 0; i < Halves::size; ++i) most = x[i] > most ? x[i] : most;
  return most;
}

// ---- Changes of width

inline Words words_from(Halves x, std::size_t first) {
  return from_lanes<std::uint32_t>([&](std::size_t i) { return x.data[first + i]; }) << 16;
}
inline Words low_words(Halves x) { return words_from(x, 0); }
inline Words high_words(Halves x) { return words_from(x, Words::size); }
inline Halves upper_halves(Words low, Words high) {
  return from_lanes<std::uint16_t>(
      [&](std::size_t i) { return (i < Words::size ? low : high).data[i % Words::size] >> 16U; });
}
inline Halves load_bytes(const void *from) {
  const auto *bytes = static_cast<const std::uint8_t *>(from);
  return from_lanes<std::uint16_t>([&](std::size_t i) { return bytes[i]; });
}
inline void store_bytes(void *to, Halves x) {
  for (std::size_t i = 0; i < Halves::size; ++i) static_cast<std::uint8_t *>(to)[i] = x.data[i];
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
