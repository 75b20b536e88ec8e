#include "state/convert.hpp"

#include <algorithm>
#include <cstring>

#include "base/chunk.hpp"

namespace optstep {

void convert(const Kernels &kernels, const Array &from, const Array &to, std::size_t begin,
             std::size_t count) noexcept {
  if (from.format == to.format && from.bases == nullptr) {
    if (count != 0) std::memmove(to.at(begin), from.at(begin), count * size_of(to.format));
    return;
  }
  in_arithmetic_of(from.format, [&]<class From>(From) {
    in_arithmetic_of(to.format, [&]<class To>(To) {
      ChunkBuffer<From> decoded;
      ChunkBuffer<To> converted;
      for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
        kernels.in<From>().decode(from, first, length, decoded.data());
        for (std::size_t i = 0; i < length; ++i)
          converted.data()[i] = static_cast<To>(decoded.data()[i]);
        kernels.in<To>().encode(to, first, length, converted.data());
      });
    });
  });
}

void copy(const Team &team, const Array &from, const Array &to, std::size_t count) noexcept {
  if (count == 0) return;
  team.share_chunks(count, [&](std::size_t begin, std::size_t length) {
    std::memcpy(to.at(begin), from.at(begin), length * size_of(from.format));
  });
  if (from.bases != nullptr) std::memcpy(to.bases, from.bases, bases_bytes(count));
}

void fill(const Kernels &kernels, const Array &array, std::size_t begin, std::size_t count,
          double value) noexcept {
  in_arithmetic_of(array.format, [&]<class T>(T) {
    ChunkBuffer<T> values;
    std::fill_n(values.data(), std::min(kChunk, count), static_cast<T>(value));
    for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
      kernels.in<T>().encode(array, first, length, values.data());
    });
  });
}

}  // namespace optstep
