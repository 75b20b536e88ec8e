// Finding options by name and checking their values.
#pragma once

#include <cfloat>
#include <cmath>
#include <span>
#include <string>
#include <string_view>

#include "model/option.hpp"

namespace optstep {

// What a caller asks for.
struct Choice {
  std::string_view name;
  double value;
};

enum class Precision { f32, f64 };

// Fails for a name that is in neither table. `owner` is a rule's name, or empty.
[[noreturn]] void fail_unknown_option(std::string_view name, std::string_view owner,
                                      OptionTable table, OptionTable other = {});

bool accepts(const Range &range, double value, Precision precision);
std::string describe(const Range &range, Precision precision = Precision::f32);
void check_range(const Option &option, double value, Precision precision);

// A denormal acts as 0 and is saved as 0, so that is how it is kept.
inline double flushed(double value) { return std::abs(value) < DBL_MIN ? 0 : value; }

// Fails unless the option may change on a live handle.
void check_settable(const Option &option);

// The table's defaults with `choices` laid over them, each checked.
OptionValues choose(OptionTable table, std::span<const Choice> choices, std::string_view owner,
                    Precision precision);

}  // namespace optstep
