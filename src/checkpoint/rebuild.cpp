#include "checkpoint/rebuild.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/fields.hpp"

namespace optstep::checkpoint {
namespace {

// The engine's refusals are worded for a caller's arguments; here they are the file's fault.
template <class Call>
auto blaming(Status status, const Call &call) {
  try {
    return call();
  } catch (const Error &error) {
    if (error.status() == Status::memory || error.status() == Status::version) throw;
    if (status == Status::corrupt) fail_damaged(error.what());
    fail(status, "the checkpoint's options do not suit the handle: ", error.what());
  }
}

std::size_t option_named(OptionTable table, std::string_view name) {
  if (const auto option = find_option(table, name)) return *option;
  fail_newer("option", name);
}

// An option that the file lacks is newer than the file, and so takes its default.
std::vector<Choice> choices_of(const Numbers &saved, OptionTable table, const OptionValues &own) {
  std::vector<Choice> choices;
  for (const auto &[name, value] : saved)
    choices.push_back({table[option_named(table, name)].name, value});
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (stays_with_handle(table[i])) choices.push_back({table[i].name, own[i]});
  }
  return choices;
}

Settings settings_of(const Manifest &manifest, const Settings &own) {
  std::vector<Choice> choices = choices_of(manifest.options, Settings::options, own.values());
  // It needs the average, which an ema_decay that has gone to 0 no longer asks for.
  double average_start = 0;
  for (Choice &choice : choices) {
    if (choice.name == "average_start") std::swap(average_start, choice.value);
  }
  Settings settings(choices);
  if (manifest.averages) settings.reserve_average();
  settings.set(Settings::Name("average_start").index, average_start);
  return settings;
}

Group group_of(const GroupRecord &record, const Group &own) {
  const OptionTable table = own.rule().options;
  Group group(own.name(), own.rule(), choices_of(record.options, table, own.values()));
  for (const std::string &name : record.reserved) {
    const std::size_t option = option_named(table, name);
    check_settable(table[option]);
    group.reserve_slots_for(option);
  }
  return group;
}

void set_schedules(Group &group, const GroupRecord &record) {
  for (const auto &[name, schedule] : record.schedules) {
    const std::size_t option = option_named(group.rule().options, name);
    group.check_schedule(option, schedule.get());
    group.set_schedule(option, schedule);
  }
}

void set_notes(Optimizer &optimizer, const Notes &notes) {
  for (const auto &[key, value] : notes) {
    if ((key + value).find('\0') != std::string::npos)
      fail(Status::value, "a note holds a zero byte");
    optimizer.set_note(key, value.c_str());
  }
}

}  // namespace

Optimizer rebuild(const Optimizer &handle, const Manifest &manifest,
                  std::span<const GroupRecord *const> groups) {
  const Settings settings =
      blaming(Status::corrupt, [&] { return settings_of(manifest, handle.settings()); });
  if (manifest.accumulated_weight != 0 && settings["accumulate"] == 0) {
    fail(Status::mismatch, "the checkpoint holds an accumulated gradient, which needs a handle ",
         "created with accumulate 1");
  }

  Model model = handle.model();
  blaming(Status::corrupt, [&] {
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (groups[i] != nullptr) model.groups()[i] = group_of(*groups[i], model.groups()[i]);
    }
  });
  Optimizer optimizer = blaming(Status::mismatch, [&] {
    model.refit_groups();
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (groups[i] != nullptr) set_schedules(model.groups()[i], *groups[i]);
    }
    return Optimizer(std::move(model), settings, handle.kernels(), handle.peers());
  });

  blaming(Status::corrupt, [&] { set_notes(optimizer, manifest.notes); });
  optimizer.counters() = manifest.counters;
  optimizer.accumulator().weight = manifest.accumulated_weight;
  optimizer.accumulator().overflowed = manifest.overflowed;
  return optimizer;
}

}  // namespace optstep::checkpoint
