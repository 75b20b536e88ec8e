#include "checkpoint/rebuild.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/fields.hpp"

namespace optstep::checkpoint {
namespace {

std::size_t option_named(OptionTable table, std::string_view name) {
  if (const auto option = find_option(table, name)) return *option;
  fail_newer("option", name);
}

// An option that the file lacks is newer than the file, and so takes its default. Those that stay
// with a handle are taken from `own`, unless that is null.
std::vector<Choice> choices_of(const Numbers &saved, OptionTable table, const OptionValues *own) {
  std::vector<Choice> choices;
  for (const auto &[name, value] : saved) {
    const Option &option = table[option_named(table, name)];
    if (own == nullptr || option.saved != Saved::recorded) choices.push_back({option.name, value});
  }
  for (std::size_t i = 0; own != nullptr && i < table.size(); ++i) {
    if (table[i].saved != Saved::restored && table[i].access != Access::read_only)
      choices.push_back({table[i].name, (*own)[i]});
  }
  return choices;
}

Settings settings_of(const Manifest &manifest, const Settings &own) {
  std::vector<Choice> choices = choices_of(manifest.options, Settings::options, &own.values());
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

void set_schedules(Model &model, const GroupRecord &record) {
  for (const auto &[name, schedule] : record.schedules) {
    option_named(model.groups()[model.find_group(record.name)].rule().options, name);
    model.set_schedule(record.name.c_str(), name, schedule);
  }
}

}  // namespace

Group group_of(const GroupRecord &record, const RuleInfo &rule, const OptionValues *own) {
  const OptionTable table = rule.options;
  Group group(record.name, rule, choices_of(record.options, table, own));
  for (const std::string &name : record.reserved) {
    const std::size_t option = option_named(table, name);
    check_settable(table[option]);
    group.reserve_slots_for(option);
  }
  return group;
}

Settings restored_settings(const Settings &own, const Manifest &manifest) {
  return blaming_the_file([&] { return settings_of(manifest, own); });
}

Model restored_model(const Model &own, const Settings &settings,
                     std::span<const GroupRecord *const> groups) {
  std::vector<Group> restored(own.groups().begin(), own.groups().end());
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (groups[i] != nullptr)
      restored[i] = blaming_the_file(
          [&] { return group_of(*groups[i], restored[i].rule(), &restored[i].values()); });
  }
  Model model = own;
  try {
    model.replace_groups(std::move(restored));
    for (const GroupRecord *group : groups) {
      if (group != nullptr) set_schedules(model, *group);
    }
    model.check_complete(settings);
  } catch (const Error &error) {
    if (error.status() == Status::version) throw;
    fail(Status::mismatch, "the checkpoint's options do not suit the handle: ", error.what());
  }
  return model;
}

}  // namespace optstep::checkpoint
