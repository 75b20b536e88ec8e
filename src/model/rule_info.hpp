// A rule as data, for code that learns which one it has at run time.
#pragma once

#include <cstddef>
#include <span>

#include "model/options.hpp"
#include "model/state_spec.hpp"
#include "model/step_facts.hpp"

namespace optstep {

class Group;
struct Coefficients;
struct TensorPlan;
struct TensorSpec;

struct RuleInfo {
  const char *name;
  const char *help;
  std::size_t index;  // in each table of kernels
  OptionTable options;
  std::span<const Slot> slots;
  std::span<const Number> numbers;
  // The group's state describes all of its tensors, and so starts anew when one of them does.
  bool has_history;
  // It refuses clipping, averages, accumulation and loss scaling, which serve noisy gradients.
  bool needs_exact_gradients;
  bool takes_bounds;
  // The option that says how far p is from the point to evaluate, or null. A change of it must
  // reach every row, so it is fixed under sparse rows.
  const char *lookback_option;
  // Rounding 16-bit parameters would pile up noise, so they always have a master copy.
  bool needs_master_weights;

  // Why these options contradict each other, or null.
  const char *(*contradiction)(const OptionValues &);
  // Fails if the rule's scheme does not accept the tensor.
  TensorPlan (*plan)(const TensorSpec &, const Group &);
  // Sets the rule's scalars, its features and `lookback` among the coefficients. The numbers as the
  // step leaves them go to whichever of `after` is not null.
  Decay (*prepare)(const StepFacts &, NumbersAt before, NumbersAt after, Coefficients &);
  // Of a tensor's numbers. Null if p is the point to evaluate.
  double (*lookback)(const double *numbers);
};

}  // namespace optstep
