// How an option is declared, and how code reads one by name at no cost.
#pragma once

#include <array>
#include <cfloat>
#include <cstddef>
#include <limits>
#include <optional>
#include <span>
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
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kMaxCount = 0x1p53;

inline constexpr Range kAnyNumber{.min = -kInfinity, .max = kInfinity};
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

// What a checkpoint does with an option.
enum class Saved {
  restored,  // it is written, and a load replaces the handle's value
  recorded,  // it says how the tensors are held, so it is written but a handle keeps its own
  never      // it is about this machine, not the run
};

struct Option {
  const char *name;
  double initial;
  Range range;
  const char *help;
  Access access = Access::settable;
  Saved saved = Saved::restored;
};

inline constexpr std::size_t kMaxOptions = 32;
using OptionValues = std::array<double, kMaxOptions>;

using OptionTable = std::span<const Option>;

// A plain loop, since zig's clang misjudges a lambda here at compile time.
constexpr std::optional<std::size_t> find_option(OptionTable table, std::string_view name) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (name.starts_with(table[i].name[0]) && name == table[i].name)
      return i;  // most differ at once
  }
  return std::nullopt;
}

template <class Owner>
constexpr bool has_option(std::string_view name) {
  return find_option(Owner::options, name).has_value();
}

// The position of a name in Owner::options. A misspelt name does not compile.
template <class Owner>
struct OptionName {
  // NOLINTNEXTLINE(google-explicit-constructor): lets a string literal be the subscript
  consteval OptionName(const char *name) : index(find_option(Owner::options, name).value()) {}
  std::size_t index;
};

}  // namespace optstep
