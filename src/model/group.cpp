#include "model/group.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace optstep {

Group::Group(std::string name, const RuleInfo &rule, std::span<const Choice> choices)
    : rule_(&rule),
      first_common_(rule.options.size() - GroupOptions::options.size()),
      values_(choose(rule.options, choices, rule.name, precision_)),
      name_(std::move(name)) {
  check_agreement(values_);
  for (std::size_t i = 0; i < rule.options.size(); ++i) has_slots_for_[i] = values_[i] != 0;
}

void Group::admit_tensor(Format format, bool is_sparse) {
  check_box(values_, format);
  for (std::size_t i = 0; is_sparse && i < first_common_; ++i) {
    if (schedules_[i]) check_may_vary(i, true);
  }
  const Precision precision = format == Format::f64 ? Precision::f64 : Precision::f32;
  if (precision == Precision::f32 && precision_ != precision) {
    for (std::size_t i = 0; i < rule_->options.size(); ++i) {
      check_range(rule_->options[i], values_[i], precision);
      check_scheduled_range(i, values_[i], schedules_[i].get(), precision);
    }
    precision_ = precision;
  }
  formats_.set(std::to_underlying(format));
  ++size_;
  has_sparse_rows_ = has_sparse_rows_ || is_sparse;
}

double Group::value_of(std::string_view name) const {
  return values_[find_option(rule_->options, name).value()];
}

bool Group::has_slot(const Slot &slot) const {
  const auto is_on = [&](const char *name) {
    return has_slots_for_[find_option(rule_->options, name).value()];
  };
  return (slot.with == nullptr || is_on(slot.with)) &&
         (slot.without == nullptr || !is_on(slot.without));
}

bool Group::has_slots_that_need(std::string_view option) const {
  return std::ranges::any_of(rule_->slots, [&](const Slot &slot) {
    return slot.with != nullptr && slot.with == option &&
           has_slots_for_[find_option(rule_->options, option).value()];
  });
}

void Group::check_set(std::size_t option, double value) const {
  check_settable(rule_->options[option]);
  check_range(rule_->options[option], value, precision_);
  if (value != 0) check_slots_for(option);
  if (value != values_[option]) check_may_vary(option, has_sparse_rows_);
  check_scheduled_range(option, value, schedules_[option].get(), precision_);
  OptionValues values = values_;
  values[option] = value;
  check_agreement(values);
}

void Group::check_schedule(std::size_t option, const Schedule *schedule) const {
  if (rule_->options[option].access != Access::schedulable) {
    fail(Status::value, rule_->options[option].name, " of ", rule_->name,
         " cannot follow a schedule; lr, weight_decay, momentum and beta1 can, where settable");
  }
  if (schedule != nullptr) {
    check_slots_for(option);
    check_may_vary(option, has_sparse_rows_);
  }
  check_scheduled_range(option, values_[option], schedule, precision_);
}

void Group::set_schedule(std::size_t option, SharedSchedule schedule) noexcept {
  schedules_[option] = std::move(schedule);
  is_scheduled_ = std::ranges::any_of(schedules_, [](const auto &s) { return s != nullptr; });
}

OptionValues Group::scheduled_values(std::uint64_t steps_taken) const {
  OptionValues values = values_;
  for (std::size_t i = 0; i < first_common_; ++i) {
    if (schedules_[i]) values[i] *= schedules_[i]->multiplier(steps_taken);
  }
  return values;
}

void Group::check_agreement(const OptionValues &values) const {
  if (const char *why = rule_->contradiction(values)) fail(Status::value, rule_->name, ": ", why);
  for (const Format format : kParamFormats) {
    if (format == Format::f64 || formats_[std::to_underlying(format)]) check_box(values, format);
  }
}

void Group::check_box(const OptionValues &values, Format format) const {
  const auto common = [&](OptionName<GroupOptions> name) {
    return values[first_common_ + name.index];
  };
  const Box<double> box{common("param_min"), common("param_max")};
  if (box.lower > box.upper) {
    fail(Status::value, "param_min, ", box.lower, ", must not exceed param_max, ", box.upper);
  }
  if (!rule_->takes_bounds && has_bounds(box))
    fail(Status::unsupported, rule_->name, " cannot be combined with param_min or param_max");
  if (const auto [lower, upper] = rounded_inwards(box, format);
      lower > upper || lower == kInfinity || upper == -kInfinity) {
    fail(Status::value, "no finite ", format, " value lies between param_min, ", box.lower,
         ", and param_max, ", box.upper);
  }
}

void Group::check_may_vary(std::size_t option, bool has_sparse_rows) const {
  const std::string_view name = rule_->options[option].name;
  if (!has_sparse_rows || rule_->lookback_option == nullptr || name != rule_->lookback_option)
    return;
  fail(Status::unsupported, name, " of ", rule_->name,
       " cannot change with sparse rows, since that would move the rows that are absent");
}

void Group::check_slots_for(std::size_t option) const {
  if (has_slots_for_[option]) return;
  const std::string_view name = rule_->options[option].name;
  for (const Slot &slot : rule_->slots) {
    if (slot.with != nullptr && slot.with == name) {
      fail(Status::value, name, " needs the state ", slot.name, ", which group ", Quoted{name_},
           " lacks; create it with ", name, " above 0");
    }
  }
}

void Group::check_scheduled_range(std::size_t option, double value, const Schedule *schedule,
                                  Precision precision) const {
  if (schedule == nullptr) return;
  const Option &spec = rule_->options[option];
  for (const double multiplier : {schedule->least(), schedule->greatest()}) {
    if (!accepts(spec.range, value * multiplier, precision)) {
      fail(Status::value, "the schedule takes ", spec.name, " from ", value, " to ",
           value * multiplier, ", but it must be ", describe(spec.range, precision));
    }
  }
}

}  // namespace optstep
