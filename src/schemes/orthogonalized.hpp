// For rules that orthogonalize. The input is the rule's first term, with the singular values of
// each of its matrices driven towards 1.
#pragma once

#include <cstddef>
#include <optional>

#include "linalg/quintic.hpp"
#include "schemes/matrix_reading.hpp"
#include "step/scheme.hpp"

namespace optstep::schemes {

// Each row is divided by the root of a running mean of its squares, and the matrix then brought
// back to its norm.
struct RowNormalization {
  std::size_t slot;  // of the means: one for each row, at full width
  double rate;
  double eps;
};

struct OrthogonalizedParameters {
  MatrixReading reading;
  linalg::Iteration iteration;
  double least_norm;  // floor of the norm that a matrix is first divided by
  std::optional<RowNormalization> rows;
};

class Orthogonalized final : public SchemeWith<OrthogonalizedParameters> {
 public:
  static constexpr bool kTakesTerms = true;
  static constexpr bool kSuppliesInput = true;

  using SchemeWith::SchemeWith;

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  [[nodiscard]] Scrutiny vet(const Context &context, std::size_t group,
                             const JobList &all) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
