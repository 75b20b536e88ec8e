// What a rule declares, and the vocabulary that it is written in.
//
// A rule is a struct derived from Rule<Itself> with:
//   name, help   strings
//   options      an array of Option, lr and weight_decay among them
//   slots        an array of Slot: its state
//   Scalars<V>   the numbers that one step needs, as a struct of V
//   prepare      computes Scalars<double> from a Step
//   update       moves one Element, for any vector type V of float or double
// and it may replace any default that Rule gives.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "model/option.hpp"

namespace optstep {

inline constexpr std::size_t kMaxSlots = 4;
inline constexpr std::size_t kMaxScalars = 8;

// An array of a tensor's state.
struct Slot {
  enum class Extent { element, row, column };
  enum class Rank { any, vector, matrix };

  const char *name;
  int min_bits = 8;  // state_bits narrows it no further
  bool nonnegative = false;
  bool copies_weights = false;      // it starts from p
  bool is_constant = false;         // and is never written again
  const char *starts_at = nullptr;  // the option that it starts from; otherwise 0
  const char *with = nullptr;       // it exists only if this option is not 0
  const char *without = nullptr;    // or only if this one is
  Rank rank = Rank::any;
  Extent extent = Extent::element;

  [[nodiscard]] constexpr bool is_optional() const {
    return with != nullptr || without != nullptr || rank != Rank::any;
  }
};

// A single number of a tensor's state.
struct Remembered {
  const char *name;
  double initial = 0;
  const char *starts_at = nullptr;  // an option to take in place of `initial`
  Range range{.min = 0, .max = DBL_MAX};
};
using Memory = std::array<double, 4>;

// What an update must know beyond its own element.
enum class Scope {
  element,
  tensor,    // the sums of the squares of the survey's terms
  group,     // the plain sums of the terms, over the group; the group shares its Memory
  rows,      // Element::factor is the accumulated mean g^2 of its row
  factored,  // `tensor`, and factor is g^2 as running row and column means estimate it
  matrix,    // factor is the survey's first term, orthogonalized
};

// Where the scopes `rows` and `factored` find a rule's means among its slots.
inline constexpr std::size_t kRowSlot = 1;
inline constexpr std::size_t kColumnSlot = 2;
// And where `factored` finds their rate and the floor of their mean among its Scalars.
inline constexpr std::size_t kMeanRate = 0;
inline constexpr std::size_t kMeanFloor = 1;

// g gains coupled * p, and then p loses shrink * p.
struct Decay {
  double coupled = 0;
  double shrink = 0;
};

// All that `prepare` knows and may change.
struct StepFacts {
  const OptionValues *values;  // after schedules
  std::uint64_t t = 1;         // the tensor's step, from 1
  Memory memory{};
  Decay decay{};  // coupled weight_decay, unless the rule says otherwise

  // For scopes beyond the element, `prepare` runs before the survey and again with these set.
  std::array<double, 2> sums{};
  double size = 1;     // elements in the tensor
  double outputs = 1;  // its first dimension
  double epsilon = 0;  // of its arithmetic
};

template <class R>
struct Step : StepFacts {
  double operator[](OptionName<R> name) const { return (*values)[name.index]; }
  [[nodiscard]] double count() const { return static_cast<double>(t); }
  void decouple_decay() { decay = {.shrink = (*this)["lr"] * (*this)["weight_decay"]}; }
};

// One vector of a tensor on its way through an update.
template <class V, std::size_t N>
struct Element {
  V p;
  V g;  // after clipping, `maximize` and coupled decay
  V factor;
  std::array<V, N> state;
  unsigned present;

  // Whether an optional member of `state` exists.
  [[nodiscard]] bool has(const V &slot) const {
    return (present >> (&slot - state.data()) & 1U) != 0;
  }
};

template <class V>
using Terms = std::array<V, 2>;

template <class R>
struct Rule {
  using Formula = R;  // a rule derived from another shares its kernels

  static constexpr Scope scope = Scope::element;
  static constexpr std::array<Remembered, 0> memory{};
  static constexpr bool takes_sparse_rows = false;
  static constexpr bool is_hot = false;  // gets a kernel for each common narrow format

  // Why these options contradict each other, or null.
  static const char *contradiction(const Step<R> & /*step*/) { return nullptr; }

  // Rules that evaluate at another point than p define both of
  //   double lookback(const Memory &)
  //   V evaluate(V lookback, const Element<V, N> &)
  // and rules with sums define
  //   Terms<V> survey(const Scalars<V> &, Element<V, N> &)
  // whose changes to the element are thrown away.
};

template <class R>
concept Evaluates = requires(Memory memory) {
  R::lookback(memory);
};

// base^n by multiplication alone, so that every platform rounds it alike.
inline double power(double base, std::uint64_t n) {
  double result = 1;
  for (; n != 0; n >>= 1U) {
    if ((n & 1U) != 0) result *= base;
    base *= base;
  }
  return result;
}

// 1 - beta^t. Working on the complement, as 1 - xy = (1 - x) + x (1 - y), cancels no digits.
inline double bias_correction(double beta, std::uint64_t t) {
  double complement = 1 - beta;
  if (complement * static_cast<double>(t) > 40) return 1;  // beta^t < e^-40, which rounds away
  double result = 0;
  for (; t != 0; t >>= 1U) {
    const double taken = complement * static_cast<int>(t & 1U);  // no branch to mispredict
    result = taken + (1 - taken) * result;
    complement *= 2 - complement;
  }
  return result;
}

// Averages take rate = 1 - beta: a beta near 1 would lose its digits in float.
template <class V>
V decayed(V average, V rate) {
  return fnma(rate, average, average);
}

template <class V>
V blend(V average, V x, V rate) {
  return fma(rate, x, decayed(average, rate));
}

template <class V>
V blend_square(V average, V x, V rate) {
  return saturate(fma(rate * x, x, decayed(average, rate)));
}

// A running mean and variance. Subtracting the squared mean from the mean square cancels to
// nothing, or to less, when g is nearly constant.
template <class V>
void blend_centered(V &mean, V &variance, V x, V rate) {
  const V deviation = x - mean;
  mean = fma(rate, deviation, mean);
  variance = saturate(fma(decayed(rate, rate) * deviation, deviation, decayed(variance, rate)));
}

}  // namespace optstep
