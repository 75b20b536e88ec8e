// For the option `cautious`, which keeps a step only where it agrees with the gradient and divides
// it by the share of the tensor that is kept. One pass counts that share, and a second updates.
#pragma once

#include "step/scheme.hpp"

namespace optstep {
struct Coefficients;
struct Job;
struct Kernels;
class Team;
}  // namespace optstep

namespace optstep::schemes {

bool is_cautious(const Group &group);

// Takes the place of Elementwise.
class Cautious final : public Scheme {
 public:
  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

// Counts what a cautious step keeps of a whole tensor, and does nothing in any other step. `input`
// is what the scheme supplies to the rule, or null.
void set_caution_gain(const Kernels &kernels, const Team &team, const Job &job, const void *input,
                      Coefficients &coefficients);

// That count and the update, for a rule that takes no input.
void update_whole(const Context &context, const Job &job, Coefficients &coefficients);

}  // namespace optstep::schemes
