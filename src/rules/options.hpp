// Options that many rules share.
#pragma once

#include "model/option.hpp"

namespace optstep::option {

constexpr Option lr(double initial) {
  return {"lr", initial, kNonNegative, "learning rate", Access::schedulable};
}
constexpr Option weight_decay(double initial, const char *help = "adds weight_decay * p to g") {
  return {"weight_decay", initial, kNonNegative, help, Access::schedulable};
}
constexpr Option decoupled_decay(double initial) {
  return weight_decay(initial, "multiplies p by 1 - lr * weight_decay");
}
constexpr Option momentum(double initial, Range range = kUpToOne) {
  return {"momentum", initial, range, "share of the velocity that a step keeps",
          Access::schedulable};
}
constexpr Option beta1(double initial = 0.9, Range range = kBelowOne) {
  return {"beta1", initial, range, "decay of the gradient's average", Access::schedulable};
}
constexpr Option beta2(double initial = 0.999) {
  return {"beta2", initial, kBelowOne, "decay of the squared gradient's average"};
}
constexpr Option eps(double initial) {
  return {"eps", initial, kEpsOutsideRoot, "added to the denominator"};
}
constexpr Option eps_in_root(double initial) {
  return {"eps", initial, kPositive, "added under the square root"};
}
constexpr Option eps_root(double initial = 0) {
  return {"eps_root", initial, kPositiveOrZero, "added under the square root"};
}
constexpr Option nesterov(double initial) {
  return {"nesterov", initial, kSwitch, "use Nesterov momentum"};
}
constexpr Option decouple(const char *name, double initial) {
  return {name, initial, kSwitch, "decay p directly instead of through g"};
}

// A rule needs only to list these two. The first changes which passes a step makes.
constexpr Option cautious() {
  return {"cautious", 0, kSwitch, "step only where the step agrees with g", Access::creation_only};
}
constexpr Option cautious_decay() {
  return {"cautious_decay", 0, kSwitch, "decay only where the step does not take p outwards"};
}

// How a tensor is read as matrices. Its state depends on that, so a handle keeps these in a load.
constexpr Option stack_dims() {
  return {"stack_dims",
          -1,
          {.min = -1, .max = 30, .integer = true},
          "so many of the slowest dimensions number separate matrices; -1 is unset",
          Access::creation_only,
          Saved::recorded};
}
constexpr Option outputs_last() {
  return {"outputs_last",
          -1,
          {.min = -1, .max = 1, .integer = true},
          "a matrix's outputs are its last dimension, not its first; -1 is unset",
          Access::creation_only,
          Saved::recorded};
}

}  // namespace optstep::option
