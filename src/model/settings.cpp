#include "model/settings.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace optstep {

Settings::Settings(std::span<const Choice> choices)
    : values_(choose(options, choices, "handle", Precision::f32)),
      averages_((*this)["ema_decay"] != 0 || (*this)["swa"] != 0) {
  for (std::size_t i = 0; i < options.size(); ++i) check_has_effect(i, values_[i]);
  const bool has_scale = std::ranges::find(choices, "loss_scale", &Choice::name) != choices.end();
  if ((*this)["dynamic_loss_scale"] != 0 && !has_scale) values_[Name("loss_scale").index] = 65536;
}

void Settings::set(std::size_t option, double value) {
  check_settable(options.at(option));
  check_range(options.at(option), value, Precision::f32);
  check_has_effect(option, value);
  values_[option] = flushed(value);
}

const char *Settings::option_for_noisy_gradients() const {
  for (const Name name : std::array<Name, 7>{"clip_norm", "clip_value", "ema_decay", "swa",
                                             "accumulate", "dynamic_loss_scale", "loss_scale"}) {
    if ((*this)[name] != options.at(name.index).initial) return options.at(name.index).name;
  }
  return averages_ ? "ema_decay" : nullptr;
}

void Settings::check_has_effect(std::size_t option, double value) const {
  if (value == options.at(option).initial) return;
  const std::string_view name = options.at(option).name;
  if (name == "loss") fail(Status::value, "loss is set before each step, not at creation");
  if (name == "ema_decay" && (*this)["swa"] != 0) {
    fail(Status::value, "ema_decay and swa are two kinds of average; choose one");
  }
  if ((name == "ema_decay" || name == "average_start") && !averages_) {
    fail(Status::value, name, " needs a handle created with an average: ema_decay above 0, or swa");
  }
  if (name.starts_with("loss_scale_") && (*this)["dynamic_loss_scale"] == 0) {
    fail(Status::value, name, " needs a handle created with dynamic_loss_scale 1");
  }
}

}  // namespace optstep
