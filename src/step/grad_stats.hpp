// What one read of a gradient finds: its norm, and what a step must refuse.
#pragma once

#include <cstddef>

#include "model/model.hpp"

namespace optstep {

// The worst element of a gradient.
struct Fault {
  // From harmless to worst.
  enum class Kind { none, square_overflows, overflows_unscaled, nonfinite };

  Kind kind = Kind::none;
  std::size_t tensor = 0;
  std::size_t element = 0;
  double value = 0;
  bool is_sum = false;   // of duplicate sparse rows
  bool is_norm = false;  // `value` is the norm of the tensor, standing in for its elements

  static Kind kind_of(double value, double unscale, Format format);
  [[noreturn]] void raise(const Model &model) const;
};

// Of a gradient as given, before unscaling.
struct GradStats {
  static constexpr double kHugeScale = 0x1p-600;

  double squares = 0;
  double huge_squares = 0;  // of elements times kHugeScale, where plain squares would overflow
  Fault fault;

  void add(const GradStats &other) {
    squares += other.squares;
    huge_squares += other.huge_squares;
    if (other.fault.kind > fault.kind) fault = other.fault;
  }
  [[nodiscard]] double norm() const;
  // x / norm(), even where the norm is beyond double's range.
  [[nodiscard]] double over_norm(double x) const;
};

}  // namespace optstep
