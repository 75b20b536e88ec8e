// How an option is declared, and how code reads one by name at no cost.
#pragma once

#include <array>
#include <cfloat>
#include <cstddef>
#include <string_view>

namespace optstep {

// The values that an option accepts.
struct Range {
  double min;
  double max;
  bool above_min = false;  // the ends themselves are refused
  bool below_max = false;
  bool integer = false;
  bool or_zero = false;
  bool power_of_two = false;
  double min_f64 = min;  // a floor that float arithmetic sets is lower for double
};

inline constexpr double kLarge = 1e18;  // the product of two such values is still a float
inline constexpr double kMaxCount = 0x1p53;

inline constexpr Range kNonNegative{.min = 0, .max = kLarge};
inline constexpr Range kPositive{.min = FLT_MIN, .max = kLarge, .min_f64 = DBL_MIN};
inline constexpr Range kPositiveOrZero{
    .min = FLT_MIN, .max = kLarge, .or_zero = true, .min_f64 = DBL_MIN};
inline constexpr Range kBelowOne{.min = 0, .max = 1, .below_max = true};
inline constexpr Range kUpToOne{.min = 0, .max = 1};
inline constexpr Range kInsideUnit{.min = 0, .max = 1, .above_min = true, .below_max = true};
inline constexpr Range kAboveOne{.min = 1, .max = kLarge, .above_min = true};
inline constexpr Range kSwitch{.min = 0, .max = 1, .integer = true};
inline constexpr Range kCount{.min = 0, .max = kMaxCount, .integer = true};
// Squares of tiny gradients flush to zero; under a smaller eps their steps would be huge.
inline constexpr Range kEpsOutsideRoot{.min = 1e-16, .max = kLarge, .min_f64 = 1e-150};

enum class Access { settable, schedulable, creation_only, read_only };

struct Option {
  const char *name;
  double initial;
  Range range;
  const char *help;
  Access access = Access::settable;
};

inline constexpr std::size_t kMaxOptions = 20;
using OptionValues = std::array<double, kMaxOptions>;

// The position of a name in Owner::options. A misspelt name does not compile.
template <class Owner>
struct OptionName {
  // NOLINTNEXTLINE(google-explicit-constructor): lets a string literal be the subscript
  consteval OptionName(const char *name) {
    while (std::string_view(Owner::options.at(index).name) != name) ++index;
  }
  std::size_t index = 0;
};

// Options that many rules share.
namespace option {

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
constexpr Option eps_root() {
  return {"eps_root", 0, kPositiveOrZero, "added under the square root"};
}
constexpr Option nesterov(double initial) {
  return {"nesterov", initial, kSwitch, "use Nesterov momentum"};
}
constexpr Option decouple(const char *name, double initial) {
  return {name, initial, kSwitch, "decay p directly instead of through g"};
}

}  // namespace option
}  // namespace optstep
