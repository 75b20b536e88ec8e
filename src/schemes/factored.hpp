// TensorSums for rules that keep running means of g^2 by row and by column. The input is g^2 as
// those means estimate it. Below rank 2 the rule runs as TensorSums, with no input.
#pragma once

#include <cstddef>

#include "step/scheme.hpp"

namespace optstep::schemes {

struct FactoredParameters {
  double rate;   // of the running means
  double floor;  // of the mean over a whole matrix, which the estimate is divided by
  std::size_t row_slot;
  std::size_t column_slot;
};

class Factored final : public SchemeWith<FactoredParameters> {
 public:
  static constexpr bool kTakesTerms = true;
  static constexpr bool kSuppliesInput = true;

  using SchemeWith::SchemeWith;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
