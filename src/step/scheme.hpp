// A scheme is how a kind of rule runs: which passes it makes over a tensor, and in what scratch.
#pragma once

#include <cstddef>

#include "model/step_facts.hpp"

namespace optstep {

class Group;
struct Context;
struct JobList;
struct TensorPlan;
struct TensorSpec;

// What a step asks of its gradient, where the handle checks gradients at all.
enum class Scrutiny {
  full,
  finite,  // the scheme copes with squares that overflow
  none     // the scheme will not read it
};

// Instances are constants, and hold nothing that a step changes.
class Scheme {
 public:
  // What the scheme asks of its rules' kernels. A scheme hides these with its own.
  static constexpr bool kTakesTerms = false;     // the rule has `terms`
  static constexpr bool kSuppliesInput = false;  // the rule reads Element::input
  static constexpr bool kTermsAdvanceState =
      false;                                  // `terms` writes the state, and `update` does not
  static constexpr bool kTakesUpdate = true;  // the rule has `update`

  // Fails for a tensor that it does not accept. The plan may name another scheme.
  [[nodiscard]] virtual TensorPlan plan(const TensorSpec &tensor, const Group &group) const = 0;

  // Updates all of its tensors that move in this step, or under spans_group those of one group. The
  // step has been decided, so it neither fails nor allocates.
  virtual void update(const Context &context, const JobList &list) const = 0;

  // These two are for a group whose plans have vets_steps. Unless it is frozen, `vet` is called
  // before anything changes, and throws to refuse the step. It is given the jobs of all groups, or
  // none in a step in parts.
  [[nodiscard]] virtual Scrutiny vet(const Context & /*context*/, std::size_t /*group*/,
                                     const JobList & /*all*/) const {
    return Scrutiny::full;
  }
  [[nodiscard]] virtual bool has_converged(const Context & /*context*/,
                                           std::size_t /*group*/) const {
    return false;
  }

 protected:
  ~Scheme() = default;
};

// A scheme to which each rule hands parameters.
template <class P>
class SchemeWith : public Scheme {
 public:
  using Parameters = P;

  constexpr explicit SchemeWith(Parameters (*of_rule)(const StepFacts &)) : parameters(of_rule) {}

  Parameters (*parameters)(const StepFacts &);

 protected:
  ~SchemeWith() = default;
};

// The one instance of a scheme without parameters.
template <class S>
inline constexpr S kSharedScheme{};

}  // namespace optstep
