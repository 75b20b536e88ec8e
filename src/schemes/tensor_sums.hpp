// For rules that scale a tensor's step by its norms. One pass sums the squares of the rule's two
// terms, `prepare` runs again with those sums, and a second pass updates.
#pragma once

#include "step/scheme.hpp"

namespace optstep::schemes {

class TensorSums final : public Scheme {
 public:
  static constexpr bool kTakesTerms = true;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
