// For L-BFGS, whose direction is a combination of the gradient with the group's past steps s and
// the changes y that they made to the gradient. The two-loop recursion runs on inner products
// alone, so an iteration reads the history twice: for the new products, and for the combination.
#pragma once

#include <array>
#include <cfloat>
#include <cstddef>

#include "model/state_spec.hpp"
#include "schemes/line_search.hpp"
#include "step/scheme.hpp"

namespace optstep::schemes {

struct HistoryParameters {
  double lr;
  double weight_decay;
  std::size_t capacity;  // in pairs of s and y
  bool searches;
  double tolerance_grad;
  double tolerance_change;
};

// Where a run stands between steps. These are the group's numbers, in the order of kNumbers.
struct Standing {
  double iterations;
  double converged;
  double pairs;
  double oldest;  // its place in the ring
  double scale;   // of the first guess at the inverse Hessian; 0 until there has been a pair
  double gradient_norm;
  LineSearch search;  // with no trials, the next step starts from the caller's point
};

constexpr Number group_number(const char *name, Range range = {.min = -DBL_MAX, .max = DBL_MAX}) {
  return {.name = name, .range = range, .owner = Owner::group};
}

class History final : public SchemeWith<HistoryParameters> {
 public:
  static constexpr bool kTakesUpdate = false;

  // The rule declares these slots, in this order.
  enum SlotIndex : std::size_t {
    kAccepted,      // the point that the search set out from; absent without a search
    kGradient,      // there
    kDirection,     // from there
    kSteps,         // a ring of `capacity` vectors s
    kChanges,       // and one of y
    kStepProducts,  // the group's square of s_i . y_j, by places in the ring, for i no newer than j
    kChangeProducts  // and of y_i . y_j
  };
  static constexpr std::array kNumbers{group_number("n_iter", kCount),
                                       group_number("converged", kSwitch),
                                       group_number("pairs", kCount),
                                       group_number("oldest", kCount),
                                       group_number("H_diag"),
                                       group_number("prev_grad_norm"),
                                       group_number("trials", kCount),
                                       group_number("t"),
                                       group_number("prev_loss"),
                                       group_number("prev_slope"),
                                       group_number("best_t"),
                                       group_number("best_loss"),
                                       group_number("best_slope"),
                                       group_number("bound_t"),
                                       group_number("bound_loss"),
                                       group_number("bound_slope"),
                                       group_number("bracketed", kSwitch)};
  static_assert(sizeof(Standing) == kNumbers.size() * sizeof(double));

  using SchemeWith::SchemeWith;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  [[nodiscard]] Scrutiny vet(const Context &context, std::size_t group,
                             const JobList &all) const override;
  void update(const Context &context, const JobList &list) const override;
  [[nodiscard]] bool has_converged(const Context &context, std::size_t group) const override;
};

}  // namespace optstep::schemes
