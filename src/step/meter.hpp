// The one read of the gradient that yields its norm and finds what a step must refuse.
#pragma once

#include <cstddef>
#include <vector>

#include "step/job.hpp"

namespace optstep {

// The worst element of a gradient.
struct Fault {
  enum class Kind { none, square_overflows, overflows_unscaled, nonfinite };  // ever worse

  Kind kind = Kind::none;
  std::size_t tensor = 0;
  std::size_t element = 0;
  double value = 0;
  bool is_sum = false;  // of duplicate sparse rows

  [[noreturn]] void raise(const Model &model) const;
};

// Of a gradient as given, before unscaling.
struct Reading {
  double squares = 0;
  double huge_squares = 0;  // of f64 tensors whose squares leave double's range, times 2^-1200
  Fault fault;

  void add(const Reading &other);
  [[nodiscard]] double norm() const;
  // x / norm(), even where the norm is beyond double's range.
  [[nodiscard]] double over_norm(double x) const;
};

class Meter {
 public:
  explicit Meter(std::size_t chunks) : sums_(chunks) {}

  // Adds chunks in order and then tensors in order, whichever threads read them.
  Reading measure(const Context &context, const JobList &list, double unscale);

 private:
  [[nodiscard]] double squares_of(const Job &job) const;
  [[nodiscard]] Reading total_with_care(const Context &context, const JobList &list,
                                        double unscale) const;
  [[nodiscard]] Reading inspect(const Context &context, const Job &job, double unscale) const;

  std::vector<double> sums_;
};

}  // namespace optstep
