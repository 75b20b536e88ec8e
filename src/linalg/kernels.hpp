// What each ISA provides for linear algebra: one constant table of pure functions, which neither
// allocate nor fail. On every ISA that has FMA they give the same bits.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/format.hpp"
#include "base/in_both.hpp"
#include "linalg/matrix.hpp"

namespace optstep::linalg {

// Factors are packed in panels of this many vectors: one cache line for each step along them.
template <class T>
inline constexpr std::size_t kPanel = kCacheLine / sizeof(T);

// How a factor's vectors lie in memory.
enum class Layout {
  rows,
  columns,
  lower,  // as the rows of a symmetric matrix, of which only the lower triangle is read
  packed,
  packed_bf16,
};

// One side of a product: `count` vectors of `depth` elements.
template <class T>
struct Factor {
  const T *data;
  std::size_t count;
  std::size_t depth;
  std::size_t stride;  // between the rows in memory, unless it is packed
  Layout layout;
};

// Packing stores scale (factor - shift I). Only a `lower` factor can be shifted.
template <class T>
struct Packing {
  bool to_bf16 = false;  // rounds to nearest; for float alone
  T scale = 1;
  T shift = 0;
};

// out(i, j) = alpha dot(left[i], right[j]) + beta addend(i, j).
//
// `right` is packed. `left` may be packed too, and must be if either is in bf16. Each sum runs in
// the order of its terms, in blocks of a fixed length, whatever the ISA and the threads.
template <class T>
struct Product {
  Factor<T> left;
  Factor<T> right;
  Matrix<T> out;
  T alpha = 1;
  T beta = 0;
  const T *addend = nullptr;  // null for none; it has the stride of `out`, and may be `out`
  bool is_symmetric = false;  // only the lower triangle is computed, and the rest is not touched
};

// Of rows, columns or vectors.
struct Span {
  std::size_t begin;
  std::size_t end;
};

// Takes rows (x, y) = (row, row + 1) to (cosine x - sine y, sine x + cosine y).
template <class T>
struct Rotation {
  std::size_t row;
  T cosine;
  T sine;
};

template <class T>
struct Routines {
  // The spans of these two begin at whole panels.
  void (*pack)(const Factor<T> &, const Packing<T> &, Span vectors, T *packed);
  void (*multiply)(const Product<T> &, Span rows, Span columns);

  T (*dot)(const T *x, const T *y, std::size_t count);
  // y += scale x
  void (*add_scaled)(T scale, const T *x, T *y, std::size_t count);
  // y = scale x, where y may be x
  void (*copy_scaled)(T scale, const T *x, T *y, std::size_t count);
  T (*largest_magnitude)(const T *x, std::size_t count);
  // Applies each in turn.
  void (*rotate)(const Rotation<T> *, std::size_t count, const Matrix<T> &);
};

struct Kernels : InBoth<Routines> {
  const char *isa;
};

// Every table in this build, whether or not this CPU can run it.
std::span<const Kernels *const> built_kernels();

// The table to go with the library's other kernels for `isa`, which this CPU must be able to run.
const Kernels &kernels_for(std::string_view isa);

}  // namespace optstep::linalg
