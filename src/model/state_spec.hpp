// How a rule declares its state: arrays, which are called slots, and single numbers.
#pragma once

#include <cfloat>
#include <cstddef>

#include "base/format.hpp"
#include "model/option.hpp"

namespace optstep {

enum class Owner { tensor, group };

struct Slot {
  // All but `elements` and `single` are for each of the matrices that the scheme reads the tensor
  // as. A group's slot is `single`, and holds doubles.
  enum class Shape { elements, rows, columns, row_square, column_square, single };
  enum class Rank { any, vector, matrix };

  const char *name;
  int min_bits = 8;  // state_bits narrows it no further
  bool nonnegative = false;

  // It starts from 0, unless one of these says otherwise.
  const char *starts_at = nullptr;  // from this option
  bool copies_weights = false;      // from p, at the tensor's first step
  bool is_constant = false;         // and it is never written again

  // It exists always, unless one of these says otherwise.
  const char *with = nullptr;     // only if this option is not 0
  const char *without = nullptr;  // only if this option is 0
  Rank rank = Rank::any;          // only below rank 2, or only from there on
  bool may_start_late = false;    // a load may add it to a tensor that has taken steps

  Shape shape = Shape::elements;
  // How many arrays of that shape lie back to back; 0 leaves the slot out. Null means one.
  std::size_t (*repeat)(const OptionValues &, const Matrices &) = nullptr;
  Owner owner = Owner::tensor;

  [[nodiscard]] constexpr bool is_optional() const {
    return with != nullptr || without != nullptr || rank != Rank::any;
  }
  // Whether the driver streams it beside the parameters. Any other slot is its scheme's to use.
  [[nodiscard]] constexpr bool is_streamed() const {
    return shape == Shape::elements && repeat == nullptr;
  }
  // How it is stored for a tensor with float arithmetic.
  [[nodiscard]] constexpr Format format(int state_bits) const {
    const int bits = state_bits < min_bits ? min_bits : state_bits;
    if (bits == 8) return nonnegative ? Format::unsigned8 : Format::signed8;
    return bits == 16 ? Format::bf16 : Format::f32;
  }
};

// A double.
struct Number {
  const char *name;
  double initial = 0;
  const char *starts_at = nullptr;  // an option to take in place of `initial`
  Range range{.min = 0, .max = DBL_MAX};
  Owner owner = Owner::tensor;
};

}  // namespace optstep
