// SOAP (Vyas et al., 2024) as its authors' code has it: Adam in the eigenvectors of Shampoo's
// factors. The first call only finds those, so Adam's t is one less than the tensor's step.
#pragma once

#include "rules/rule.hpp"
#include "schemes/eigenbasis.hpp"

namespace optstep::rules {

struct Soap : Rule<Soap> {
  using Scheme = schemes::Eigenbasis;
  static constexpr std::array<Features, 1> fast_paths{kShrinks};

  static constexpr const char *name = "soap";
  static constexpr const char *help = "Adam in the eigenvectors of each matrix's gradients";
  static constexpr std::array options{option::lr(3e-3),
                                      option::decoupled_decay(0.01),
                                      option::beta1(0.95),
                                      option::beta2(0.95),
                                      Option{"shampoo_beta",
                                             -1,
                                             {.min = -1, .max = 1, .below_max = true},
                                             "decay of the factors; negative for beta2"},
                                      option::eps(1e-8),
                                      Option{"precondition_frequency",
                                             10,
                                             {.min = 1, .max = kMaxCount, .integer = true},
                                             "steps from one refresh of the bases to the next"},
                                      Option{"max_precond_dim",
                                             2048,
                                             {.min = 1, .max = 1 << 20, .integer = true},
                                             "the longest side that has a factor",
                                             Access::creation_only},
                                      option::stack_dims(),
                                      option::outputs_last()};

  template <std::size_t Matrices::*Side>
  static std::size_t one_if_factored(const OptionValues &values, const Matrices &stack) {
    const Step<Soap> step{{.values = &values}};
    return Scheme::has_factor(stack.*Side, static_cast<std::size_t>(step["max_precond_dim"]));
  }

  static constexpr auto square = [](const char *slot_name, Slot::Shape shape) {
    return Slot{.name = slot_name,
                .min_bits = 32,
                .shape = shape,
                .repeat = shape == Slot::Shape::row_square ? one_if_factored<&Matrices::rows>
                                                           : one_if_factored<&Matrices::columns>};
  };
  static constexpr std::array slots{Slot{.name = "exp_avg", .min_bits = 32},
                                    Slot{.name = "exp_avg_sq", .min_bits = 32, .nonnegative = true},
                                    square("left_factor", Slot::Shape::row_square),
                                    square("left_basis", Slot::Shape::row_square),
                                    square("right_factor", Slot::Shape::column_square),
                                    square("right_basis", Slot::Shape::column_square)};

  template <class V>
  struct Scalars {
    V rate1, rate2, eps, limit, step_size;
  };

  static Scheme::Parameters parameters(const Step<Soap> &step) {
    const double beta = step["shampoo_beta"] < 0 ? step["beta2"] : step["shampoo_beta"];
    return {
        .reading = {static_cast<int>(step["stack_dims"]), static_cast<int>(step["outputs_last"])},
        .longest_side = static_cast<std::size_t>(step["max_precond_dim"]),
        .rate = 1 - beta,
        .refreshes = (step.t - 1) % static_cast<std::uint64_t>(step["precondition_frequency"]) == 0,
        .left = {.factor = 2, .basis = 3},
        .right = {.factor = 4, .basis = 5},
        .rotated_slot = 0,
        .permuted_slot = 1};
  }

  // Ten times the most that m / sqrt(v) can be under Adam. A refresh can carry momentum into an
  // element whose v is 0, and the authors' step is then as large as m / eps.
  static double ratio_limit(double beta1, double beta2) {
    const double margin = beta2 - beta1 * beta1;
    return margin > 0 ? 10 * (1 - beta1) * std::sqrt(beta2 / ((1 - beta2) * margin)) : kLarge;
  }

  static Scalars<double> prepare(Step<Soap> &step) {
    const std::uint64_t t = step.t - 1;
    step.decay = {};
    if (t == 0) return {};
    step.decouple_decay();
    const double corrected = step["lr"] * std::sqrt(bias_correction(step["beta2"], t)) /
                             bias_correction(step["beta1"], t);
    return {.rate1 = 1 - step["beta1"],
            .rate2 = 1 - step["beta2"],
            .eps = step["eps"],
            .limit = ratio_limit(step["beta1"], step["beta2"]),
            .step_size = corrected * (1 - step.decay.shrink)};  // the decay follows the step
  }

  template <class V>
  static Terms<V> terms(const Scalars<V> &k, Element<V, 6> &e) {
    V &m = e.state[0];
    V &v = e.state[1];
    m = blend(m, e.input, k.rate1);
    v = blend_square(v, e.input, k.rate2);
    return {min(k.limit, max(-k.limit, m / (sqrt(v) + k.eps))), V(0)};
  }

  template <class V>
  static Update<V> update(const Scalars<V> &k, Element<V, 6> &e) {
    return {k.step_size, e.input};
  }
};

}  // namespace optstep::rules
