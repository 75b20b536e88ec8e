// What each ISA provides: one constant table of pure functions, which neither allocate nor fail.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/box.hpp"
#include "base/format.hpp"
#include "base/in_both.hpp"
#include "simd/dither.hpp"
#include "simd/features.hpp"

namespace optstep {

// The numbers that the driver uses around any rule.
template <class T>
struct Common {
  T scale;    // unscaling, clipping by norm and `maximize`, in two factors so that
  T rescale;  // each is a normal number
  T limit;    // clip_value
  T coupled;
  T shrink;
  T average_rate;
  T lookback;  // for the rule's `evaluate`

  template <class To, class Convert>
  [[nodiscard]] Common<To> as(Convert to) const {
    return {to(scale),  to(rescale),      to(limit),   to(coupled),
            to(shrink), to(average_rate), to(lookback)};
  }
};

inline constexpr std::size_t kMaxScalars = 12;

template <class T>
struct CoefficientsIn {
  Common<T> common;
  std::array<T, kMaxScalars> rule;
};

// The numbers that a kernel takes for one step.
struct Coefficients : InBoth<CoefficientsIn> {
  std::uint64_t seed;  // these two decide how stores round
  std::uint64_t step;
  Features features;
  double caution_gain;  // multiplies the steps that are kept; set only with kCautious
  std::array<Box<double>, kParamFormats.size()> boxes;  // by format; set only with kBounds
};

// Places in a tensor's table of arrays. Slot s of its rule is at kFirstSlot + s.
enum ArrayIndex : std::size_t { kAverage, kMaster, kAccumulated, kFirstSlot };

// Where a tensor's arrays are. One that it lacks has null data.
struct Storage {
  Array *arrays = nullptr;
  std::uint64_t present = 0;  // a bit for each slot that the driver streams
  Format param_format = Format::f32;
  std::uint64_t name_hash = 0;
  std::size_t first = 0;  // of a slice: the index of its element 0 in the whole tensor

  [[nodiscard]] const Array &slot(std::size_t s) const { return arrays[kFirstSlot + s]; }
};

// What one call of a kernel works on: a range of a tensor, or several of its rows. With 8-bit
// state the range begins at a block.
struct KernelArgs {
  const Storage *storage;
  const Coefficients *coefficients;
  void *params;       // the tensor's element 0
  const void *grads;  // only the elements of this call, like `input` and `outputs`
  Format grad_format;
  std::size_t begin;
  std::size_t count;
  const void *input = nullptr;      // these are padded to whole vectors
  std::array<void *, 2> outputs{};  // the second may be null
  // Unless null, the call takes these rows in turn, each of `count` elements, and `begin` is 0.
  const std::int64_t *rows = nullptr;
  std::size_t row_count = 1;
};

using Kernel = void (*)(const KernelArgs &);

// What decides which kernels a tensor gets.
struct Formats {
  Format param;
  Format grad;
  int state_bits;
  bool master;
};

// `update` writes the tensor, and the others KernelArgs::outputs. See also kTermsAdvanceState.
struct RuleKernels {
  Kernel update;
  Kernel terms;      // null for a rule that has none
  Kernel agreement;  // 1 where the step agrees with g, or else 0; null unless it can be cautious
  Kernel gradient;   // g as the rule would see it
  Kernel evaluate;   // the weights to evaluate; reads no gradient
};

// A term of a linear combination.
template <class T>
struct Multiple {
  T weight;
  const T *values;
};
inline constexpr std::size_t kMaxMultiples = 5;

// Loops that belong to no rule. Results do not depend on the width of the vectors.
template <class T>
struct Loops {
  // Elements [begin, begin + count) of an array, to and from `values`, rounding to nearest.
  void (*decode)(const Array &, std::size_t begin, std::size_t count, T *values);
  void (*encode)(const Array &, std::size_t begin, std::size_t count, const T *values);

  // One sum for each chunk of `count` values. Squares of floats neither overflow nor vanish.
  void (*sum_squares)(const void *values, Format, std::size_t count, double *sums);
  void (*sum)(const void *values, Format, std::size_t count, double *sums);

  // mean += rate * (scale * values - mean), from 0 if `restart`. Null values are zeros.
  void (*move_mean)(T *mean, const void *values, Format, std::size_t count, T scale, T rate,
                    bool restart);

  // For `rows` whole rows: adds each row's sum of squares times `weight` to row_sums, saturating.
  void (*add_row_squares)(const T *values, std::size_t rows, std::size_t width, T weight, Dither<T>,
                          T *row_sums);
  // Adds squares times `weight` to column_sums, which moves on by `stride` after each matrix.
  void (*add_column_squares)(const T *values, std::size_t rows, Matrices, T weight, T *column_sums,
                             std::size_t stride);
  // Elements [begin, begin + count) of the products row * column; null columns are ones.
  // It may write a vector past the end.
  void (*outer_product)(const T *rows, const T *columns, Matrices, std::size_t begin,
                        std::size_t count, T *out);

  // Inner products of at most a chunk: a . b, and a0 . b0, a0 . b1, a1 . b0, a1 . b1.
  double (*dot)(const T *a, const T *b, std::size_t count);
  void (*cross_products)(std::array<const T *, 2> a, std::array<const T *, 2> b, std::size_t count,
                         double *products);
  // The sum of 1 to kMaxMultiples terms, in order. `out` may be the values of one of them.
  void (*add_multiples)(T *out, const Multiple<T> *terms, std::size_t term_count,
                        std::size_t count);
};

struct Kernels : InBoth<Loops> {
  using Select = RuleKernels (*)(const Formats &);

  const char *isa;
  const Select *select;  // by RuleInfo::index
};

}  // namespace optstep
