// CBLAS, loaded at run time so that only users of Muon carry its threads and symbols.
#pragma once

#include <cstddef>
#include <string>

namespace optstep {

// Loads libopenblas.so.0, or the library that OPTSTEP_BLAS names, unless one is loaded already.
// Returns an empty string, or why it could not. The rest of this file needs it to have succeeded.
std::string load_blas();

// While this lives, BLAS calls from this thread run on this thread alone. We divide the products
// among our own threads: a second pool would fight them for the cores, and allocates as it works.
// OpenBLAS has one thread count for the process, which the last of these to end puts back.
class SerialBlas {
 public:
  SerialBlas();
  ~SerialBlas();
  SerialBlas(const SerialBlas &) = delete;
  SerialBlas &operator=(const SerialBlas &) = delete;

 private:
  int openmp_threads_;
};

// A factor of a product: a row-major matrix, or the transpose of one.
template <class T>
struct Factor {
  const T *data;
  std::size_t stride;
  bool transposed = false;

  [[nodiscard]] Factor transpose() const { return {data, stride, !transposed}; }
  [[nodiscard]] Factor from_row(std::size_t row) const {
    return {data + row * (transposed ? 1 : stride), stride, transposed};
  }
};

// out = alpha left right + beta out, with left rows x depth and right depth x columns.
// Sizes and strides are from 1 to INT_MAX.
template <class T>
void gemm(std::size_t rows, std::size_t columns, std::size_t depth, T alpha, Factor<T> left,
          Factor<T> right, T beta, T *out, std::size_t out_stride);

// The lower triangle of out = alpha left left^T + beta out, with left rows x depth.
template <class T>
void syrk(std::size_t rows, std::size_t depth, T alpha, Factor<T> left, T beta, T *out,
          std::size_t out_stride);

}  // namespace optstep
