// For rules that orthogonalize. The input is the matrix of the rule's first term, with its singular
// values driven towards 1.
#pragma once

#include <cstddef>

#include "linalg/newton_schulz.hpp"
#include "step/scheme.hpp"

namespace optstep::schemes {

struct MatrixParameters {
  NewtonSchulz iteration;
  double least_norm;  // floor of the norm that the matrix is first divided by
};

class Matrix final : public SchemeWith<MatrixParameters> {
 public:
  static constexpr bool kTakesTerms = true;
  static constexpr bool kSuppliesInput = true;

  using SchemeWith::SchemeWith;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
