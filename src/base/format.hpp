// How numbers are stored. Arithmetic is in double for f64 and in float for all the rest.
#pragma once

#include <array>
#include <cfloat>
#include <cstddef>
#include <cstdint>

namespace optstep {

enum class Format : std::int32_t { f32, f64, bf16, f16, signed8, unsigned8 };

// The formats that a caller's arrays may have. They come first, so each can index an array.
inline constexpr std::array kParamFormats{Format::f32, Format::f64, Format::bf16, Format::f16};

// Elements that share an 8-bit base and a draw of random bits.
inline constexpr std::size_t kBlock = 256;
// Elements in one partial sum. Threads split a tensor only at multiples of it.
inline constexpr std::size_t kChunk = 4096;
// The most elements in a vector. Scratch and 8-bit arrays are padded to a multiple of it.
inline constexpr std::size_t kMaxLanes = 32;
inline constexpr std::size_t kCacheLine = 64;

constexpr std::size_t size_of(Format format) {
  switch (format) {
    case Format::f64:
      return 8;
    case Format::f32:
      return 4;
    case Format::bf16:
    case Format::f16:
      return 2;
    default:
      return 1;
  }
}

// The type that a format's arithmetic is done in.
constexpr Format arithmetic_of(Format format) {
  return format == Format::f64 ? Format::f64 : Format::f32;
}

template <class T>
inline constexpr Format kFormatOf = sizeof(T) == 8 ? Format::f64 : Format::f32;

// Where squared state stops. Every format holds it exactly, so no rounding takes it to Inf.
template <class T>
inline constexpr T kSaturated = static_cast<T>(sizeof(T) == 8 ? 0x1.cp1023 : 0x1.cp127);

template <class T>
constexpr T saturated(T x) {
  return x > kSaturated<T> ? kSaturated<T> : x;
}

// Saturating, since Inf times a zero gradient would be NaN.
constexpr float narrowed(double x) {
  const auto rounded = static_cast<float>(x);
  return FLT_MAX < rounded ? FLT_MAX : rounded;
}

constexpr std::size_t divide_up(std::size_t n, std::size_t unit) { return (n + unit - 1) / unit; }
constexpr std::size_t round_up(std::size_t n, std::size_t unit) {
  return divide_up(n, unit) * unit;
}

// The bytes of the bases of so many 8-bit elements.
constexpr std::size_t bases_bytes(std::size_t count) {
  return divide_up(count, kBlock) * sizeof(std::uint16_t);
}

// A stack of matrices, one after another.
struct Matrices {
  std::size_t count = 1;
  std::size_t rows = 1;
  std::size_t columns = 1;
  bool is_column_major = false;  // only in the schemes for whole matrices

  [[nodiscard]] constexpr std::size_t size_of_one() const { return rows * columns; }
  bool operator==(const Matrices &) const = default;
};

// Stored numbers, from element 0.
struct Array {
  void *data = nullptr;
  Format format = Format::f32;
  std::uint16_t *bases = nullptr;  // one a block, for the 8-bit formats

  [[nodiscard]] std::byte *at(std::size_t index) const {
    return static_cast<std::byte *>(data) + index * size_of(format);
  }
};

// For code that only reads the array.
inline Array view_of(const void *data, Format format) {
  return {const_cast<void *>(data), format};  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

}  // namespace optstep
