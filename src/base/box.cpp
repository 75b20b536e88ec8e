#include "base/box.hpp"

#include <algorithm>
#include <cmath>

namespace optstep {
namespace {

// The least finite value of the format that is not below x, or Inf if there is none.
double rounded_up(double x, Format format) {
  if (format == Format::f64 || std::isinf(x)) return x;
  const bool is_half = format == Format::f16;
  const int fraction_bits = is_half ? 10 : format == Format::bf16 ? 7 : 23;
  const double least_normal = is_half ? 0x1p-14 : FLT_MIN;
  const double largest = std::ldexp(2 - std::ldexp(1, -fraction_bits), is_half ? 15 : 127);
  if (x > largest) return HUGE_VAL;
  if (x < -largest) return -largest;
  // Subnormal halves count, but a step flushes subnormal floats.
  const bool is_flushed = !is_half && std::abs(x) < least_normal;
  const int exponent = std::ilogb(std::max(std::abs(x), least_normal));
  const double spacing = std::ldexp(1, is_flushed ? exponent : exponent - fraction_bits);
  return std::ceil(x / spacing) * spacing;
}

}  // namespace

Box<double> rounded_inwards(Box<double> box, Format format) noexcept {
  // Adding 0 turns -0 into 0.
  return {rounded_up(box.lower, format) + 0.0, -rounded_up(-box.upper, format) + 0.0};
}

}  // namespace optstep
