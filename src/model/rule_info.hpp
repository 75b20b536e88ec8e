// The rules as data, for code that learns which one it has at run time.
#pragma once

#include <algorithm>
#include <array>
#include <cfloat>
#include <span>
#include <string_view>

#include "model/options.hpp"
#include "rules/rule.hpp"
#include "simd/kernels.hpp"

namespace optstep {

// The options that follow a rule's own in every group.
struct GroupOptions {
  static constexpr std::array options{
      Option{"maximize", 0, kSwitch, "ascend the gradient"},
      Option{"frozen", 0, kSwitch, "leave the group's tensors alone and out of the norm"},
      Option{"state_bits",
             32,
             {.min = 8, .max = 32, .integer = true, .power_of_two = true},
             "bits in which each element of state is stored",
             Access::creation_only},
      Option{"master_weights", 0, kSwitch,
             "keep 16-bit parameters in float too, in place of rounding them stochastically",
             Access::creation_only}};
};

// Saturating, since Inf times a zero gradient would be NaN.
inline float narrowed(double x) { return std::min(static_cast<float>(x), FLT_MAX); }

struct RuleInfo {
  const char *name;
  const char *help;
  OptionTable options;
  std::span<const Slot> slots;
  std::span<const Remembered> memory;
  Scope scope;
  bool takes_sparse_rows;
  const char *(*contradiction)(const OptionValues &);
  void (*prepare)(StepFacts &, Launch &);  // sets the rule's own coefficients
  double (*lookback)(const Memory &);      // null if p is the point to evaluate

  // Its place in the list, and so in each table of kernels.
  [[nodiscard]] std::size_t index() const;
};

std::span<const RuleInfo> all_rules();

// Fails for an unknown name.
const RuleInfo &find_rule(std::string_view name);

}  // namespace optstep
