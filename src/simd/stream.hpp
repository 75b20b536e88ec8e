// An array in any format, read and written as vectors of T.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/format.hpp"
#include "platform/compiler.hpp"
#include "simd/byte_codes.hpp"
#include "simd/rounding.hpp"
#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// The formats that a kernel is compiled for. With one, it has no branch on the format; with
// several it has a branch that always goes the same way.
using FormatSet = unsigned;

template <class... F>
constexpr FormatSet set_of(F... formats) {
  return ((1U << static_cast<unsigned>(formats)) | ...);
}

template <class T>
inline constexpr FormatSet kCallerFormats =
    sizeof(T) == 8 ? set_of(Format::f64) : set_of(Format::f32, Format::bf16, Format::f16);

template <class T>
inline constexpr FormatSet kAllFormats =
    kCallerFormats<T> | (sizeof(T) == 8 ? 0 : set_of(Format::signed8, Format::unsigned8));

enum class Intent { read, write };

// The 8-bit formats work between open() and close() of each block.
template <class T, FormatSet Possible>
class Stream {
 public:
  using V = Vec<T>;

  explicit Stream(const Array &array, PendingBlock *pending = nullptr)
      : data_(static_cast<std::byte *>(array.data)),
        bases_(array.bases),
        pending_(pending),
        format_(array.format) {}

  [[nodiscard]] bool is(Format format) const {
    return Possible == set_of(format) || ((Possible & set_of(format)) != 0 && format_ == format);
  }

  void open(std::size_t block) {
    if constexpr (kIsNarrow) {
      if (is_bytes()) base_ = Halves(bases_[block]);
    }
  }

  void close(std::size_t block, std::size_t count) {
    if constexpr (kIsNarrow) {
      std::byte *bytes = data_ + block * kBlock;
      if (is(Format::signed8)) bases_[block] = encode_block<true>(*pending_, count, bytes);
      if (is(Format::unsigned8)) bases_[block] = encode_block<false>(*pending_, count, bytes);
    }
  }

  template <class Extent>
  [[nodiscard]] V load(std::size_t i, Extent extent) const {
    if constexpr (kIsNarrow) {
      if (is(Format::bf16) || is(Format::f16)) {
        return widen(load_lanes<std::uint16_t>(data_ + 2 * i, extent));
      }
      if (is(Format::signed8)) return widen(decode_bytes<true>(load_bytes(data_ + i), base_));
      if (is(Format::unsigned8)) return widen(decode_bytes<false>(load_bytes(data_ + i), base_));
    }
    return V::load(data_ + sizeof(T) * i, extent);
  }

  template <class Extent, class Rounding>
  void store(std::size_t i, V x, Extent extent, Rounding rounding) const {
    if constexpr (kIsNarrow) {
      if (is(Format::bf16) || is(Format::f16)) {
        return store_lanes(data_ + 2 * i, narrow(x, rounding), extent);
      }
      if (is_bytes()) {
        const Bits noise = is(Format::unsigned8) ? rounding.noise_for_square(x)
                                                 : rounding.template noise<kCodeDrops>(x);
        return store_register(&pending_->halves[i % kBlock], round_to_upper_halves(x, noise));
      }
    }
    x.store(data_ + sizeof(T) * i, extent);
  }

  // Of a caller's array. Inlined early, since GCC drops calls to a function that only prefetches.
  template <Intent TheIntent>
  [[gnu::always_inline]] void prefetch(std::size_t i) const {
    const std::size_t width = is(Format::bf16) || is(Format::f16) ? 2 : sizeof(T);
    for (std::size_t byte = 0; byte < width * V::size; byte += kCacheLine) {
      prefetch_line<TheIntent == Intent::write>(data_ + width * i + byte);
    }
  }

  // What a 16-bit stream would load after storing x to nearest.
  [[nodiscard]] V rounded(V x) const { return widen(narrow(x, Nearest{})); }

 private:
  static constexpr bool kIsNarrow = Possible != set_of(kFormatOf<T>);

  [[nodiscard]] bool is_bytes() const { return is(Format::signed8) || is(Format::unsigned8); }

  [[nodiscard]] V widen(Halves x) const {
    return is(Format::f16) ? from_fp16_halves(x) : from_upper_halves(x);
  }

  template <class Rounding>
  [[nodiscard]] Halves narrow(V x, Rounding rounding) const {
    if (!is(Format::f16)) return round_to_upper_halves(x, rounding.template noise<kBf16Drops>(x));
    if (std::is_same_v<Rounding, Nearest>) return nearest_fp16(x);
    return round_to_fp16(x, rounding.template noise<kFp16Drops>(x));
  }

  Halves base_ = Halves(std::uint16_t{0});
  std::byte *data_;
  std::uint16_t *bases_;
  PendingBlock *pending_;
  Format format_;
};

// Calls body(block, begin, end) for the part of each block that lies in [begin, end).
template <class Body>
inline void for_each_block(std::size_t begin, std::size_t end, Body body) {
  while (begin < end) {
    const std::size_t block = begin / kBlock;
    const std::size_t stop = end - block * kBlock < kBlock ? end : (block + 1) * kBlock;
    body(block, begin, stop);
    begin = stop;
  }
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
