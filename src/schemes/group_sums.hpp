// For rules that estimate something over a whole group. One pass sums the rule's two terms over all
// of its tensors, `prepare` runs again with those sums and advances the group's numbers, and a
// second pass updates.
#pragma once

#include "step/scheme.hpp"

namespace optstep::schemes {

class GroupSums final : public Scheme {
 public:
  static constexpr bool kTakesTerms = true;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
