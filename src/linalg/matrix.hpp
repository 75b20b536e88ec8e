// Views of matrices, and the scratch memory that they are cut from.
#pragma once

#include <cstddef>
#include <type_traits>

#include "base/format.hpp"
#include "platform/compiler.hpp"

namespace optstep::linalg {

// Row-major, and not owned.
template <class T>
struct Matrix {
  T *data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = columns;

  [[nodiscard]] T *row(std::size_t i) const { return data + i * stride; }
  T &operator()(std::size_t i, std::size_t j) const { return row(i)[j]; }

  // All from element (i, j) on.
  [[nodiscard]] Matrix from(std::size_t i, std::size_t j) const {
    return {row(i) + j, rows - i, columns - j, stride};
  }
  [[nodiscard]] Matrix top_left(std::size_t height, std::size_t width) const {
    return {data, height, width, stride};
  }
};

// Hands out consecutive pieces of a block of memory that is aligned to a cache line. Without a
// block it only counts, so the code that takes the pieces is also what says how much is needed.
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(void *memory) : memory_(static_cast<std::byte *>(memory)) {}

  template <class T>
  T *take(std::size_t count) {
    void *piece = memory_ == nullptr ? nullptr : memory_ + bytes_;
    bytes_ = size_sum(bytes_, round_up(size_product(count, sizeof(T)), kCacheLine));
    return static_cast<T *>(piece);
  }

  // Rows are an odd number of cache lines apart, so that a column spreads over the cache's sets.
  template <class T>
  Matrix<T> take_matrix(std::size_t rows, std::size_t columns) {
    const std::size_t lines = divide_up(columns * sizeof(T), kCacheLine) | 1U;
    const std::size_t stride = lines * kCacheLine / sizeof(T);
    return {take<T>(size_product(rows, stride)), rows, columns, stride};
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::byte *memory_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace optstep::linalg
