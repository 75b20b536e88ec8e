#include "state/convert.hpp"

#include <cstring>

#include "state/tensor.hpp"

namespace optstep {

void convert(const Kernels &kernels, const Array &from, const Array &to, std::size_t begin,
             std::size_t count) noexcept {
  if (from.format == to.format && from.bases == nullptr) {
    if (count != 0) std::memmove(to.at(begin), from.at(begin), count * size_of(to.format));
    return;
  }
  in_arithmetic_of(from.format, [&]<class From>(From) {
    in_arithmetic_of(to.format, [&]<class To>(To) {
      Tile<From> decoded;
      Tile<To> converted;
      for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
        kernels.in<From>().decode(from, first, length, decoded.data());
        for (std::size_t i = 0; i < length; ++i)
          converted.data()[i] = static_cast<To>(decoded.data()[i]);
        kernels.in<To>().encode(to, first, length, converted.data());
      });
    });
  });
}

}  // namespace optstep
