// What passes between the driver and a rule. V is a vector of floats or of doubles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "simd/dither.hpp"

namespace optstep {

// One vector of a tensor on its way through an update.
template <class V, std::size_t N>
struct Element {
  V p;
  V g;      // after clipping, `maximize` and coupled decay
  V input;  // from the scheme, if it supplies one
  std::array<V, N> state;
  std::uint64_t present;
  Dither<V> dither;  // for state that takes changes far smaller than itself

  // Whether an optional member of `state` exists.
  [[nodiscard]] bool has(const V &slot) const {
    return (present >> (&slot - state.data()) & 1U) != 0;
  }
};

// A rule's step: p loses rate * direction. The rate is not negative.
template <class V>
struct Update {
  V rate;
  V direction;
};

// What a rule wants summed.
template <class V>
using Terms = std::array<V, 2>;

// Averages take rate = 1 - beta: a beta near 1 would lose its digits in float.
template <class V>
V decayed(V average, V rate) {
  return fnma(rate, average, average);
}

// Whether the weights to evaluate are at another point than p.
template <class R>
concept Evaluates = requires(const double *numbers) { R::lookback(numbers); };

}  // namespace optstep
