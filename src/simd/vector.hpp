// The vector that rules are written over: two registers, so that its 16-bit form fills one.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "base/format.hpp"
#include "simd/isa/operations.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// How much of a vector exists in memory. A loop's tail runs its body once more, on a Part.
struct Whole {};
struct Part {
  std::size_t count;
};

template <class T>
inline Register<T> load_lanes(const std::byte *from, Whole /*extent*/, std::size_t skip = 0) {
  return load_register<T>(from + skip * sizeof(T));
}

template <class T>
inline void store_lanes(std::byte *to, Register<T> x, Whole /*extent*/, std::size_t skip = 0) {
  store_register(to + skip * sizeof(T), x);
}

template <class T>
inline std::size_t bytes_after(Part part, std::size_t skip) {
  return (part.count - skip < Register<T>::size ? part.count - skip : Register<T>::size) *
         sizeof(T);
}

template <class T>
inline Register<T> load_lanes(const std::byte *from, Part part, std::size_t skip = 0) {
  if (part.count <= skip) return Register<T>(T(0));
  return load_short<T>(from + skip * sizeof(T), bytes_after<T>(part, skip));
}

template <class T>
inline void store_lanes(std::byte *to, Register<T> x, Part part, std::size_t skip = 0) {
  if (part.count > skip) store_short(to + skip * sizeof(T), x, bytes_after<T>(part, skip));
}

template <class T>
struct Vec {
  static constexpr std::size_t size = 2 * Register<T>::size;
  static_assert(kMaxLanes % size == 0);
  static constexpr bool kFuses = kHasFma;

  Register<T> low;
  Register<T> high;

  Vec() = default;
  Vec(Register<T> first, Register<T> second) : low(first), high(second) {}
  explicit Vec(T x) : low(x), high(x) {}

  template <class Extent = Whole>
  static Vec load(const void *from, Extent extent = {}) {
    const auto *bytes = static_cast<const std::byte *>(from);
    return {load_lanes<T>(bytes, extent), load_lanes<T>(bytes, extent, size / 2)};
  }

  template <class Extent = Whole>
  void store(void *to, Extent extent = {}) const {
    store_lanes(static_cast<std::byte *>(to), low, extent);
    store_lanes(static_cast<std::byte *>(to), high, extent, size / 2);
  }

  template <class To>
  [[nodiscard]] Vec<To> bits_as() const {
    return {reinterpret<To>(low), reinterpret<To>(high)};
  }

  friend Vec operator+(Vec a, Vec b) { return {a.low + b.low, a.high + b.high}; }
  friend Vec operator-(Vec a, Vec b) { return {a.low - b.low, a.high - b.high}; }
  friend Vec operator*(Vec a, Vec b) { return {a.low * b.low, a.high * b.high}; }
  friend Vec operator/(Vec a, Vec b) { return {quotient(a.low, b.low), quotient(a.high, b.high)}; }
  friend Vec operator&(Vec a, Vec b) { return {a.low & b.low, a.high & b.high}; }
  friend Vec operator|(Vec a, Vec b) { return {a.low | b.low, a.high | b.high}; }
  friend Vec operator^(Vec a, Vec b) { return {a.low ^ b.low, a.high ^ b.high}; }
  friend Vec operator>>(Vec a, int bits) { return {a.low >> bits, a.high >> bits}; }
  friend Vec operator<<(Vec a, int bits) { return {a.low << bits, a.high << bits}; }
  friend Vec operator-(Vec a) { return a ^ Vec(T(-0.0)); }

  // a b + c and c - a b, rounded once where the ISA can.
  friend Vec fma(Vec a, Vec b, Vec c) {
    return {fused(a.low, b.low, c.low), fused(a.high, b.high, c.high)};
  }
  friend Vec fnma(Vec a, Vec b, Vec c) {
    return {fused_minus(a.low, b.low, c.low), fused_minus(a.high, b.high, c.high)};
  }
  friend Vec sqrt(Vec a) { return {root(a.low), root(a.high)}; }
  friend Vec abs(Vec a) { return {abs(a.low), abs(a.high)}; }
  // `magnitude` is not negative.
  friend Vec copysign(Vec magnitude, Vec x) { return magnitude | (x & Vec(T(-0.0))); }

  // A NaN in b comes through.
  friend Vec min(Vec a, Vec b) { return {lesser(a.low, b.low), lesser(a.high, b.high)}; }
  friend Vec max(Vec a, Vec b) { return {greater(a.low, b.low), greater(a.high, b.high)}; }

  friend Vec if_less(Vec a, Vec b, Vec then, Vec otherwise) {
    return {select(a.low < b.low, then.low, otherwise.low),
            select(a.high < b.high, then.high, otherwise.high)};
  }
  friend Vec sign(Vec a) { return if_less(Vec(0), abs(a), copysign(Vec(1), a), Vec(0)); }

  // The power of two at or below the size of a, with its sign.
  friend Vec binade(Vec a) { return a & Vec(-std::numeric_limits<T>::infinity()); }

  // Lets a rule branch on one of its scalars.
  friend T first_lane(Vec a) {
    std::array<T, size> lanes;
    a.store(lanes.data());
    return lanes[0];
  }

  friend Vec saturate(Vec a) { return min(Vec(kSaturated<T>), a); }
};

// Calls body(index, extent) for each vector of [begin, end).
template <class T, class Body>
inline void for_each_vector(std::size_t begin, std::size_t end, Body body) {
  std::size_t i = begin;
  for (; i + Vec<T>::size <= end; i += Vec<T>::size) body(i, Whole{});
  if (i < end) body(i, Part{end - i});
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
