// The one kernel behind every product, and the loops that feed it from the cache. Compiled once for
// each ISA. An element of the result has a lane to itself, so its bits do not depend on the tiling.
#pragma once

#include <cstddef>

#include "linalg/panels.hpp"
#include "platform/compiler.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// One block of the depth, for kTileRows rows and a few registers of columns.
template <class T>
struct Tile {
  const T *left;
  std::size_t left_stride;  // between its rows, if it is not packed
  const T *right[kTileRegisters];
  std::size_t lines;

  T *out;
  const T *addend;
  std::size_t stride;
  T alpha;
  T beta;

  // What is written: row i < rows has min(columns, diagonal + i) elements.
  std::size_t rows;
  std::ptrdiff_t columns;
  std::ptrdiff_t diagonal;
};

// For a tile that an edge or the diagonal cuts.
template <class T>
[[gnu::noinline]] void write_part(const Tile<T> tile, const Register<T> *sums,
                                  std::size_t registers) {
  constexpr std::ptrdiff_t kLanes = Register<T>::size;
  for (std::size_t i = 0; i < tile.rows; ++i) {
    const std::ptrdiff_t to_diagonal = tile.diagonal + static_cast<std::ptrdiff_t>(i);
    const std::ptrdiff_t width = tile.columns < to_diagonal ? tile.columns : to_diagonal;
    for (std::ptrdiff_t j = 0; j < width; j += kLanes) {
      const std::size_t at = i * tile.stride + j;
      Register<T> x = sums[i * registers + j / kLanes];
      if (tile.addend != nullptr) {
        x = fused(Register<T>(tile.beta), load_up_to(tile.addend + at, width - j), x);
      }
      store_up_to(tile.out + at, x, width - j);
    }
  }
}

template <class T, bool HoldsPairs, bool IsLeftPacked, std::size_t Registers>
[[gnu::noinline]] void multiply_tile(const Tile<T> &tile) {
  constexpr std::size_t kLanes = Register<T>::size;
  const std::size_t stride = tile.stride;
  Register<T> sums[kTileRows][Registers];
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 3
    for (std::size_t j = 0; j < Registers; ++j) {
      sums[i][j] = Register<T>(T(0));
      if (j * kLanes % kPanel<T> == 0 && i < tile.rows) {
        prefetch_line<true>(tile.out + i * stride + j * kLanes);
      }
    }
  }

  const T *left = tile.left;
  const std::size_t left_stride = IsLeftPacked ? 1 : tile.left_stride;
  const std::size_t end = tile.lines * kPanel<T>;
  for (std::size_t at = 0; at != end; at += kPanel<T>, left += IsLeftPacked ? kPanel<T> : 1) {
    Register<T> right[Registers];
#pragma GCC unroll 3
    for (std::size_t j = 0; j < Registers; ++j) right[j] = load_register<T>(tile.right[j] + at);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kTileRows; ++i) {
      const Register<T> element(left[i * left_stride]);
#pragma GCC unroll 3
      for (std::size_t j = 0; j < Registers; ++j) {
        if constexpr (HoldsPairs) {
          sums[i][j] = add_pair_products(element, right[j], sums[i][j]);
        } else {
          sums[i][j] = fused(element, right[j], sums[i][j]);
        }
      }
    }
  }

  const Register<T> alpha(tile.alpha);
  constexpr std::ptrdiff_t kWidth = Registers * kLanes;
  if (tile.rows < kTileRows || tile.columns < kWidth || tile.diagonal < kWidth) {
    Register<T> scaled[kTileRows * Registers];
#pragma GCC unroll 24
    for (std::size_t n = 0; n < kTileRows * Registers; ++n) {
      scaled[n] = alpha * sums[n / Registers][n % Registers];
    }
    return write_part(tile, scaled, Registers);
  }
  const Register<T> beta(tile.beta);
  const T *const addend = tile.addend;
  T *const out = tile.out;
#pragma GCC unroll 24
  for (std::size_t n = 0; n < kTileRows * Registers; ++n) {
    const std::size_t at = n / Registers * stride + n % Registers * kLanes;
    const Register<T> x = alpha * sums[n / Registers][n % Registers];
    store_register(out + at, addend ? fused(beta, load_register<T>(addend + at), x) : x);
  }
}

// One block of the depth, for one panel of the left factor.
template <class T, bool IsBf16, bool IsLeftPacked>
void multiply_panel(const linalg::Product<T> &product, const T *left, std::size_t start, Span rows,
                    Span columns) {
  using Form = Panels<T, IsBf16>;
  constexpr std::size_t kLanes = Register<T>::size;
  const T *const right = product.right.data + Form::block_offset(product.right, start);
  const std::size_t panel_size = Form::panel_size(product.right, start);
  const T *const addend = start == 0 ? product.addend : product.out.data;
  Tile<T> tile{.left_stride = product.left.stride,
               .lines = Form::lines(at_most(Form::kBlockDepth, product.right.depth - start)),
               .stride = product.out.stride,
               .alpha = product.alpha,
               .beta = start == 0 ? product.beta : 1};
  for (std::size_t column = columns.begin; column < columns.end;) {
    // A tile of one register waits for its loads, so four that are left make two tiles of two.
    const std::size_t remaining = divide_up(columns.end - column, kLanes);
    const std::size_t registers = remaining == 4 ? 2 : at_most(remaining, kTileRegisters);
    for (std::size_t j = 0; j < registers; ++j) {
      const std::size_t vector = column + j * kLanes;
      tile.right[j] = right + vector / kPanel<T> * panel_size + vector % kPanel<T>;
    }
    tile.columns = at_most(columns.end - column, registers * kLanes);
    for (std::size_t row = rows.begin; row < rows.end; row += kTileRows) {
      tile.left = left + (row - rows.begin) * (IsLeftPacked ? 1 : tile.left_stride);
      tile.out = product.out.data + row * tile.stride + column;
      tile.addend = addend == nullptr ? nullptr : addend + row * tile.stride + column;
      tile.rows = at_most(kTileRows, rows.end - row);
      tile.diagonal = product.is_symmetric ? row + 1 - column : tile.columns;
      if (registers == 3) multiply_tile<T, Form::kHoldsPairs, IsLeftPacked, 3>(tile);
      if (registers == 2) multiply_tile<T, Form::kHoldsPairs, IsLeftPacked, 2>(tile);
      if (registers == 1) multiply_tile<T, Form::kHoldsPairs, IsLeftPacked, 1>(tile);
    }
    column += registers * kLanes;
  }
}

// A left factor that is not packed is read in place if its vectors are rows. Otherwise each panel
// is packed just before its use, and so never leaves the first level of the cache.
template <class T>
[[gnu::noinline]] void multiply_unpacked_panel(const linalg::Product<T> &product, std::size_t start,
                                               Span rows, Span columns) {
  const Factor<T> &left = product.left;
  if (left.layout == Layout::rows && (rows.end - rows.begin) % kTileRows == 0) {
    const T *const first = left.data + rows.begin * left.stride + start;
    return multiply_panel<T, false, false>(product, first, start, rows, columns);
  }
  alignas(kCacheLine) T panel[Panels<T, false>::kBlockDepth * kPanel<T>];
  pack_block<T, false>(left, 1, 0, rows, start, panel);
  multiply_panel<T, false, true>(product, panel, start, rows, columns);
}

// The right factor is taken in pieces of this size, which stay in the second level of the cache
// while the left factor goes by.
inline constexpr std::size_t kRightBytes = kRegisterBytes == 64 ? 384 << 10 : 192 << 10;

template <class T, bool IsBf16>
void multiply_as(const linalg::Product<T> &product, Span rows, Span columns) {
  using Form = Panels<T, IsBf16>;
  const Factor<T> &left = product.left;
  const std::size_t panels = divide_up(columns.end - columns.begin, kPanel<T>);
  const std::size_t pieces =
      divide_up(panels * Form::panel_size(product.right, 0) * sizeof(T), kRightBytes);
  const std::size_t width = round_up(divide_up(panels, pieces), kTileRegisters) * kPanel<T>;
  for (std::size_t first = columns.begin; first < columns.end; first += width) {
    for (std::size_t start = 0; start < left.depth; start += Form::kBlockDepth) {
      for (std::size_t top = rows.begin; top < rows.end; top += kPanel<T>) {
        const Span band{top, at_most(top + kPanel<T>, rows.end)};
        const std::size_t limit = product.is_symmetric ? band.end : columns.end;
        const Span piece{first, at_most(first + width, at_most(limit, columns.end))};
        if (piece.begin >= piece.end) continue;
        if (IsBf16 || left.layout == Layout::packed) {
          const T *const panel = left.data + Form::block_offset(left, start) +
                                 top / kPanel<T> * Form::panel_size(left, start);
          multiply_panel<T, IsBf16, true>(product, panel, start, band, piece);
        } else {
          multiply_unpacked_panel(product, start, band, piece);
        }
      }
    }
  }
}

template <class T>
void multiply(const linalg::Product<T> &product, Span rows, Span columns) {
  if constexpr (std::is_same_v<T, float>) {
    if (product.right.layout == Layout::packed_bf16) {
      return multiply_as<T, true>(product, rows, columns);
    }
  }
  multiply_as<T, false>(product, rows, columns);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
