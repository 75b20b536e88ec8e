// What a rule declares, and the vocabulary that it is written in.
//
// A rule is a struct derived from Rule<Itself> with:
//   name, help   strings
//   options      an array of Option, lr and weight_decay among them
//   slots        an array of Slot: the arrays of its state
//   Scalars<V>   the numbers that one step needs, as a struct of V
//   prepare      computes Scalars<double> from a Step
//   update       advances one Element's state and returns its Update, for any vector type V.
//                Only a scheme without kTakesUpdate does without it.
//                A rule whose new p is more than a step returns nothing, and sets p itself.
// It may replace any default that Rule gives.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/box.hpp"
#include "base/power.hpp"
#include "model/state_spec.hpp"
#include "model/step_facts.hpp"
#include "rules/options.hpp"
#include "schemes/elementwise.hpp"
#include "simd/element.hpp"
#include "simd/features.hpp"

namespace optstep {

// All that `prepare` knows. It may change `numbers` and `decay`.
template <class R>
struct Step : StepFacts {
  std::array<double, R::numbers.size()> numbers{};
  Decay decay{};  // coupled weight_decay, unless the rule says otherwise

  double operator[](OptionName<R> name) const { return (*values)[name.index]; }
  [[nodiscard]] double count() const { return static_cast<double>(t); }
  void decouple_decay() { decay = {.shrink = (*this)["lr"] * (*this)["weight_decay"]}; }
};

// Which narrow formats get a loop of their own. The rest share one, which branches on each format.
enum class NarrowLoops { none, bf16_weights, all_common };

template <class R>
struct Rule {
  using Formula = R;  // a rule derived from another shares its kernels

  // The scheme's header says what else it asks of a rule. The usual requests are
  //   Terms<V> terms(const Scalars<V> &, Element<V, N> &), whose changes to the element are
  //     dropped unless the scheme has kTermsAdvanceState
  //   Scheme::Parameters parameters(const Step<R> &)
  using Scheme = schemes::Elementwise;

  static constexpr std::array<Number, 0> numbers{};
  static constexpr bool has_history = false;               // as RuleInfo has it
  static constexpr bool needs_exact_gradients = false;     // as RuleInfo has it
  static constexpr const char *lookback_option = nullptr;  // as RuleInfo has it
  static constexpr NarrowLoops narrow_loops = NarrowLoops::none;
  // Sets of features that get a loop of their own, with no test for any other; commonest first.
  static constexpr std::array<Features, 1> fast_paths{0};
  static constexpr bool needs_master_weights = false;  // as RuleInfo has it

  // Why these options contradict each other, or null.
  static const char *contradiction(const Step<R> & /*step*/) { return nullptr; }

  // A rule whose state takes in the new p defines
  //   void follow(const Scalars<V> &, Element<V, N> &)
  // A rule that evaluates at another point than p defines all of
  //   double lookback(const double *numbers)
  //   V evaluate(V lookback, const Element<V, N> &)
  //   void confine(const Scalars<V> &, const Box<V> &, Element<V, N> &), before p is clamped, if it
  //     takes bounds
};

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

// Moves an average towards x, by rate = 1 - beta.
template <class V>
V blend(V average, V x, V rate) {
  // Unless it is fused, rate * average flushes to zero while the average is still a normal number.
  // The average would stay there for ever, and a rule that takes its sign would go on moving.
  return fma(rate, x, V::kFuses ? decayed(average, rate) : average * (V(1) - rate));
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

// The Update that adds `change` to p.
template <class V>
Update<V> move_by(V change) {
  return {V(1), -change};
}

}  // namespace optstep
