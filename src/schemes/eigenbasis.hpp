// For rules that work in the eigenvectors of the running means of G G^T and G^T G.
//
// The input of `terms` is the gradient in those bases, and `terms` advances the rule's state. The
// input of `update` is the first term, taken back out of them. The first call only finds the bases:
// it skips `terms`, and the input of `update` is 0.
#pragma once

#include <cstddef>

#include "schemes/matrix_reading.hpp"
#include "step/scheme.hpp"

namespace optstep::schemes {

// The slots of one side of the matrices. A side that lacks them keeps the standard basis.
struct SideSlots {
  std::size_t factor;  // the running mean, of which only the lower triangle is kept
  std::size_t basis;   // a vector in each row
};

// All of these slots are at full width.
struct EigenbasisParameters {
  MatrixReading reading;
  std::size_t longest_side;  // that has a factor
  double rate;               // of the factors
  bool refreshes;            // whether the bases follow the factors after this step
  SideSlots left;
  SideSlots right;
  std::size_t rotated_slot;   // is carried from the old bases to the new
  std::size_t permuted_slot;  // only follows the order of their vectors
};

class Eigenbasis final : public SchemeWith<EigenbasisParameters> {
 public:
  static constexpr bool kTakesTerms = true;
  static constexpr bool kTermsAdvanceState = true;
  static constexpr bool kSuppliesInput = true;

  using SchemeWith::SchemeWith;

  // Nothing can be rotated along a side of 1.
  static constexpr bool has_factor(std::size_t side, std::size_t longest_side) {
    return side > 1 && side <= longest_side;
  }

  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

}  // namespace optstep::schemes
