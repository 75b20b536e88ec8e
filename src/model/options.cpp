#include "model/options.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <vector>

#include "base/error.hpp"

namespace optstep {
namespace {

// Other libraries' names, which are too far from ours for their spelling to find them.
std::string_view our_name_for(std::string_view name) {
  constexpr std::array<std::array<std::string_view, 2>, 7> kNames{{{"learning_rate", "lr"},
                                                                   {"b1", "beta1"},
                                                                   {"b2", "beta2"},
                                                                   {"epsilon", "eps"},
                                                                   {"wd", "weight_decay"},
                                                                   {"max_grad_norm", "clip_norm"},
                                                                   {"max_norm", "clip_norm"}}};
  for (const auto &[theirs, ours] : kNames) {
    if (name == theirs) return ours;
  }
  return name;
}

double floor_of(const Range &range, Precision precision) {
  return precision == Precision::f64 ? range.min_f64 : range.min;
}

// Ends such as FLT_MIN have too many digits to read.
std::string text_of(double end) {
  int exponent = 0;
  const bool is_far_power = std::frexp(end, &exponent) == 0.5 && std::abs(exponent) > 32;
  return is_far_power ? concatenate("2^", exponent - 1) : concatenate(end);
}

}  // namespace

void fail_unknown_option(std::string_view name, std::string_view owner, OptionTable table,
                         OptionTable other) {
  std::vector<std::string_view> known;
  for (const OptionTable options : {table, other}) {
    for (const Option &option : options) known.emplace_back(option.name);
  }
  fail_unknown(owner.empty() ? "option" : concatenate(owner, " option"), name, known,
               our_name_for(name));
}

bool accepts(const Range &range, double value, Precision precision) {
  if (range.or_zero && value == 0) return true;
  if (range.integer && value != std::floor(value)) return false;
  int exponent = 0;
  if (range.power_of_two && std::frexp(value, &exponent) != 0.5) return false;
  const double min = floor_of(range, precision);
  return (range.above_min ? value > min : value >= min) &&
         (range.below_max ? value < range.max : value <= range.max);
}

std::string describe(const Range &range, Precision precision) {
  if (range.integer && range.min == 0 && range.max == 1) return "0 or 1";
  if (range.power_of_two) {
    std::string list = concatenate(range.min);
    for (auto next = static_cast<int>(2 * range.min); next <= range.max; next *= 2) {
      list += concatenate(next == range.max ? " or " : ", ", next);
    }
    return list;
  }
  return concatenate(range.or_zero ? "0 or " : "", range.integer ? "an integer " : "", "in ",
                     range.above_min ? "(" : "[", text_of(floor_of(range, precision)), ", ",
                     text_of(range.max), range.below_max ? ")" : "]");
}

void check_range(const Option &option, double value, Precision precision) {
  if (accepts(option.range, value, precision)) return;
  const bool has_two_floors =
      precision == Precision::f64 && option.range.min_f64 != option.range.min;
  fail(Status::value, option.name, " must be ", describe(option.range),
       has_two_floors ? concatenate(" (from ", text_of(option.range.min_f64), " for f64)") : "",
       ", not ", value);
}

void check_settable(const Option &option) {
  if (option.access == Access::read_only) {
    fail(Status::value, option.name, " is read-only",
         std::string_view(option.name) == "step" ? "; call opt_set_step" : "");
  }
  if (option.access == Access::creation_only) {
    fail(Status::value, option.name, " can be set only at creation");
  }
}

OptionValues choose(OptionTable table, std::span<const Choice> choices, std::string_view owner,
                    Precision precision) {
  OptionValues values{};
  std::ranges::transform(table, values.begin(), &Option::initial);
  std::bitset<kMaxOptions> chosen;
  for (const auto &[name, value] : choices) {
    const std::optional<std::size_t> index = find_option(table, name);
    if (!index) fail_unknown_option(name, owner, table);
    if (table[*index].access == Access::read_only) check_settable(table[*index]);
    if (chosen[*index]) fail(Status::value, name, " is given twice");
    check_range(table[*index], value, precision);
    chosen.set(*index);
    values.at(*index) = flushed(value);
  }
  return values;
}

}  // namespace optstep
