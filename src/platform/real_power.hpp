// Use this in place of std::pow.
#pragma once

#include <cmath>

namespace optstep {

// glibc's and musl's pow are all but correctly rounded. MinGW's is so only with more digits.
inline double real_power(double base, double exponent) {
#if defined(__MINGW32__)
  return static_cast<double>(std::pow(static_cast<long double>(base), exponent));
#else
  return std::pow(base, exponent);
#endif
}

}  // namespace optstep
