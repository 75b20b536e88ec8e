// Adagrad with one accumulator a row, as FBGEMM has it for embedding tables.
#pragma once

#include "rules/rule.hpp"
#include "schemes/rowwise.hpp"

namespace optstep::rules {

struct RowwiseAdagrad : Rule<RowwiseAdagrad> {
  static constexpr const char *name = "rowwise_adagrad";
  static constexpr const char *help = "Adagrad with one accumulator for each row";
  static constexpr std::array options{option::lr(1e-2), option::weight_decay(0),
                                      option::eps(1e-10)};
  // Each element of a vector is a row of its own.
  static constexpr std::array slots{
      Slot{.name = "sum", .min_bits = 32, .nonnegative = true, .rank = Slot::Rank::vector},
      Slot{.name = "sum",
           .min_bits = 32,
           .nonnegative = true,
           .rank = Slot::Rank::matrix,
           .shape = Slot::Shape::rows}};
  using Scheme = schemes::Rowwise;

  template <class V>
  struct Scalars {
    V lr, eps;
  };

  static Scheme::Parameters parameters(const Step<RowwiseAdagrad> &step) {
    return {.row_slot = 1, .eps = step["eps"]};
  }

  static Scalars<double> prepare(Step<RowwiseAdagrad> &step) { return {step["lr"], step["eps"]}; }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 2> &e) {
    V &sum = e.state[0];
    if (!e.has(sum)) return {k.lr, e.g * e.input};
    sum = saturate(e.dither.add(sum, e.g, e.g));
    return {k.lr, e.g / (sqrt(sum) + k.eps)};
  }
};

}  // namespace optstep::rules
