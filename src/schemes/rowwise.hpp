// For rules that keep one sum for each row. It adds each row's mean g^2 to that sum, and supplies
// 1 / (sqrt(sum) + eps) as the input, so that a row takes one root. Below rank 2 the rule runs as
// Elementwise.
#pragma once

#include <cstddef>

#include "step/scheme.hpp"

namespace optstep::schemes {

struct RowwiseParameters {
  std::size_t row_slot;  // holds the sums
  double eps;
};

class Rowwise final : public SchemeWith<RowwiseParameters> {
 public:
  static constexpr bool kSuppliesInput = true;

  using SchemeWith::SchemeWith;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
