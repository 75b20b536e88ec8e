#pragma once

#include <type_traits>

namespace optstep {

// One of something for each type of arithmetic.
template <template <class> class Of>
struct InBoth {
  Of<float> f32;
  Of<double> f64;

  template <class T>
  [[nodiscard]] const Of<T> &in() const {
    if constexpr (std::is_same_v<T, float>) {
      return f32;
    } else {
      return f64;
    }
  }
};

}  // namespace optstep
