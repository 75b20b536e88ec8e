// For rules whose elements are independent: one pass, cut anywhere.
#pragma once

#include "step/scheme.hpp"

namespace optstep::schemes {

class Elementwise final : public Scheme {
 public:
  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
