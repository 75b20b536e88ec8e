// The bounds that a group's parameters stay within.
#pragma once

#include "base/format.hpp"

namespace optstep {

// V is a vector or a single number.
template <class V>
struct Box {
  V lower;
  V upper;

  // A NaN comes through.
  [[nodiscard]] V clamp(V x) const { return min(upper, max(lower, x)); }
};

// The least and the greatest value of a caller's format that lie in the box. No rounding to that
// format then crosses a bound. If there is no such value, the result has lower above upper.
Box<double> rounded_inwards(Box<double> box, Format format) noexcept;

}  // namespace optstep
