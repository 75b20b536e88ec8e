// From options and counts to the numbers that kernels take.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "model/group.hpp"
#include "state/tensor.hpp"
#include "step/decision.hpp"

namespace optstep {

// The tensors of a group whose numbers are the same, which is nearly always all of them. They share
// one computation of bias corrections and the like.
class Cohort {
 public:
  // `numbers` are those of its first tensor. `room` takes room_for(rule) doubles.
  Cohort(const Group &group, const OptionValues &in_force, const StateRef &group_state,
         const Decision &decision, const double *numbers, double *room);

  static std::size_t room_for(const RuleInfo &rule) {
    return 2 * (kFirstNumber + rule.numbers.size());
  }

  [[nodiscard]] const RuleInfo &rule() const { return group_->rule(); }

  [[nodiscard]] bool includes(const double *numbers) const {
    for (std::size_t i = 0; i < count_; ++i) {
      if (std::bit_cast<std::uint64_t>(numbers[i]) != std::bit_cast<std::uint64_t>(before_[i]))
        return false;
    }
    return true;
  }
  // Gives one of its tensors the numbers that follow this step.
  void advance(double *numbers) const {
    for (std::size_t i = 0; i < count_; ++i) numbers[i] = before_[count_ + i];
  }

  [[nodiscard]] StepFacts facts() const {
    return {.values = values_,
            .t = static_cast<std::uint64_t>(static_cast<std::int64_t>(before_[kStep])) + 1};
  }
  [[nodiscard]] StepFacts facts(const Tensor &tensor) const;

  // The coefficients once a scheme has added to the facts.
  void prepare(const StepFacts &facts, Coefficients &out) const { prepare(facts, {}, out); }
  // Gives the group the numbers that follow this step. It is for a scheme that spans the group,
  // after its last call of `prepare`.
  void advance_group(const StepFacts &facts) const;

  Coefficients coefficients;  // from facts() alone

 private:
  void prepare(const StepFacts &facts, NumbersAt after, Coefficients &out) const;

  const Group *group_;
  const OptionValues *values_;
  const Decision *decision_;
  double *group_numbers_;
  double *before_;  // and those after the step follow them
  std::size_t count_;
};

}  // namespace optstep
