// For the option `cautious`, which keeps a step only where it agrees with the gradient and divides
// it by the share of the tensor that is kept. One pass counts that share, and a second updates.
#pragma once

#include "step/scheme.hpp"

namespace optstep {
struct Coefficients;
struct Job;
}  // namespace optstep

namespace optstep::schemes {

// Takes the place of Elementwise.
class Cautious final : public Scheme {
 public:
  [[nodiscard]] TensorPlan plan(const TensorSpec &tensor, const Group &group) const override;
  void update(const Context &context, const JobList &list) const override;
};

// The last passes over a whole tensor: the count, if the step is cautious, and the update.
void update_whole(const Context &context, const Job &job, Coefficients &coefficients);

}  // namespace optstep::schemes
