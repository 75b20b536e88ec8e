// The packed form of a factor, and how a matrix is brought into it. Compiled once for each ISA.
//
// The depth is cut into blocks, and the vectors into panels. A block of a panel is a run of cache
// lines, each with one element of every vector. All panels of one block lie together.
//
// In bf16, a lane holds two successive elements if the ISA can multiply such pairs. Otherwise each
// is a rounded float, and the two change places, so that FMAs add them in that instruction's order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "linalg/kernels.hpp"
#include "simd/isa/tiles.hpp"
#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

using linalg::Factor;
using linalg::kPanel;
using linalg::Layout;
using linalg::Span;

// std::min could be left out of line, and then be shared between ISAs.
constexpr std::size_t at_most(std::size_t a, std::size_t b) { return a < b ? a : b; }

// The first `count` lanes, or all if there are no more than that. The others load as zeros.
template <class T>
inline Register<T> load_up_to(const T *from, std::size_t count) {
  if (count >= Register<T>::size) return load_register<T>(from);
  return count == 0 ? Register<T>(T(0)) : load_short<T>(from, count * sizeof(T));
}

template <class T>
inline void store_up_to(T *to, Register<T> x, std::size_t count) {
  if (count >= Register<T>::size) return store_register(to, x);
  if (count != 0) store_short(to, x, count * sizeof(T));
}

template <class T, bool IsBf16>
struct Panels {
  // Sums are rounded after each block, so this is part of the result: it is the same on every ISA.
  static constexpr std::size_t kBlockDepth = IsBf16 ? 512 : 256;
  static constexpr bool kHoldsPairs = IsBf16 && kMultipliesPairs;

  // The lines that hold `depth` elements.
  static constexpr std::size_t lines(std::size_t depth) {
    if constexpr (!IsBf16) return depth;
    return divide_up(depth, 2) * (kHoldsPairs ? 1 : 2);
  }

  // The elements from one panel to the next, in the block that begins at element `start`.
  static std::size_t panel_size(const Factor<T> &factor, std::size_t start) {
    return lines(round_up(at_most(kBlockDepth, factor.depth - start), kPanel<T>)) * kPanel<T>;
  }

  static std::size_t block_offset(const Factor<T> &factor, std::size_t start) {
    return lines(start) * round_up(factor.count, kPanel<T>);
  }
};

// As many registers as each has lanes.
template <class T>
using Square = std::array<Register<T>, Register<T>::size>;

template <class T>
[[gnu::always_inline]] inline void transpose(Square<T> &square) {
  constexpr std::size_t kHalf = Register<T>::size / 2;
#pragma GCC unroll 4
  for (std::size_t round = 1; round <= kHalf; round *= 2) {
    Square<T> mixed;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kHalf; ++i) {
      const auto halves = interleave(square[i], square[i + kHalf]);
      mixed[2 * i] = halves[0];
      mixed[2 * i + 1] = halves[1];
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < 2 * kHalf; ++i) square[i] = mixed[i];
  }
}

// From element (top, left) of a matrix of height x width, with zeros beyond its edges.
template <class T>
[[gnu::always_inline]] inline void load_square(const Factor<T> &factor, std::size_t top,
                                               std::size_t left, std::size_t height,
                                               std::size_t width, Square<T> &square) {
  constexpr std::size_t kLanes = Register<T>::size;
  const auto row = [&](std::size_t i) { return factor.data + (top + i) * factor.stride + left; };
  if (top + kLanes <= height && left + kLanes <= width) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLanes; ++i) square[i] = load_register<T>(row(i));
    return;
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kLanes; ++i) {
    const bool is_inside = top + i < height && left < width;
    square[i] = is_inside ? load_up_to(row(i), width - left) : Register<T>(T(0));
  }
}

// A square on the diagonal of a `lower` factor, made symmetric and shifted.
template <class T>
[[gnu::noinline]] void load_diagonal(const Factor<T> &factor, std::size_t first, T shift,
                                     Square<T> &square) {
  static constexpr T kNumbers[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Register<T> lane = load_register<T>(kNumbers);
  Square<T> mirrored;
  load_square(factor, first, first, factor.count, factor.count, mirrored);
  Square<T> lower = mirrored;
  transpose<T>(mirrored);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Register<T>::size; ++i) {
    const Register<T> diagonal(kNumbers[i]);
    const Register<T> shifted = lower[i] - Register<T>(first + i < factor.count ? shift : T(0));
    square[i] = select(lane < diagonal, lower[i], select(diagonal < lane, mirrored[i], shifted));
  }
}

// In the upper 16 bits of each lane. Ties go to even.
inline Words nearest_bf16(Floats x) {
  const Words bits = reinterpret<std::uint32_t>(x);
  return (bits + Words(0x7FFFU) + ((bits >> 16) & Words(1U))) & Words(0xFFFF0000U);
}

// Packs elements [start, start + lanes) of as many vectors, from vector `first`.
template <class T, bool IsBf16>
[[gnu::always_inline]] inline void pack_square(const Factor<T> &factor, T scale, T shift,
                                               std::size_t first, std::size_t start, T *to) {
  Square<T> square;
  const bool is_lower = factor.layout == Layout::lower;
  if (is_lower && first == start) {
    Square<T> diagonal;
    load_diagonal(factor, first, shift, diagonal);
#pragma GCC unroll 16
    for (std::size_t k = 0; k < square.size(); ++k) square[k] = diagonal[k];
  } else if (is_lower ? first < start : factor.layout == Layout::columns) {
    load_square(factor, start, first, factor.depth, factor.count, square);
  } else {
    load_square(factor, first, start, factor.count, factor.depth, square);
    transpose<T>(square);
  }
#pragma GCC unroll 8
  for (std::size_t k = 0; k < square.size(); k += 2) {
    const Register<T> even = square[k] * Register<T>(scale);
    const Register<T> odd = square[k + 1] * Register<T>(scale);
    T *const line = to + Panels<T, IsBf16>::lines(k) * kPanel<T>;
    if constexpr (Panels<T, IsBf16>::kHoldsPairs) {
      store_register(line, nearest_pairs(even, odd));
    } else if constexpr (IsBf16) {
      store_register(line, nearest_bf16(odd));
      store_register(line + kPanel<T>, nearest_bf16(even));
    } else {
      store_register(line, even);
      store_register(line + kPanel<T>, odd);
    }
  }
}

// Packs the block that begins at element `start`, for whole panels of `vectors`, to `to`.
template <class T, bool IsBf16>
[[gnu::noinline]] void pack_block(const Factor<T> factor, T scale, T shift, Span vectors,
                                  std::size_t start, T *to) {
  using Form = Panels<T, IsBf16>;
  constexpr std::size_t kLanes = Register<T>::size;
  const std::size_t depth = at_most(Form::kBlockDepth, factor.depth - start);
  const std::size_t panel_size = Form::panel_size(factor, start);
  const std::size_t count = round_up(vectors.end - vectors.begin, kPanel<T>);
  // Memory is read along its rows, which the prefetcher can follow.
  const std::size_t group = factor.layout == Layout::columns ? count : kPanel<T>;
  for (std::size_t top = 0; top < count; top += group) {
    for (std::size_t k = 0; k < depth; k += kLanes) {
      for (std::size_t i = top; i < top + group; i += kLanes) {
        T *const line = to + i / kPanel<T> * panel_size + Form::lines(k) * kPanel<T>;
        pack_square<T, IsBf16>(factor, scale, shift, vectors.begin + i, start + k,
                               line + i % kPanel<T>);
      }
    }
  }
}

template <class T, bool IsBf16>
void pack_as(const Factor<T> &factor, const linalg::Packing<T> &packing, Span vectors, T *packed) {
  using Form = Panels<T, IsBf16>;
  for (std::size_t start = 0; start < factor.depth; start += Form::kBlockDepth) {
    const std::size_t skipped = vectors.begin / kPanel<T> * Form::panel_size(factor, start);
    pack_block<T, IsBf16>(factor, packing.scale, packing.shift, vectors, start,
                          packed + Form::block_offset(factor, start) + skipped);
  }
}

template <class T>
void pack(const Factor<T> &factor, const linalg::Packing<T> &packing, Span vectors, T *packed) {
  if constexpr (std::is_same_v<T, float>) {
    if (packing.to_bf16) return pack_as<T, true>(factor, packing, vectors, packed);
  }
  pack_as<T, false>(factor, packing, vectors, packed);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
