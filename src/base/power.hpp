#pragma once

#include <cstdint>

namespace optstep {

// base^n by multiplication alone, so that every platform rounds it alike.
inline double power(double base, std::uint64_t n) {
  double result = 1;
  for (; n != 0; n >>= 1U) {
    if ((n & 1U) != 0) result *= base;
    base *= base;
  }
  return result;
}

}  // namespace optstep
