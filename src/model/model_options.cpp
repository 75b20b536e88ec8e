// The members of Model that set and read an option in one group or in all.
#include <vector>

#include "model/model.hpp"

namespace optstep {
namespace {

template <class Groups>
auto groups_named(const Model &model, Groups &all, const char *name) {
  return name == nullptr ? std::span(all) : std::span(all).subspan(model.find_group(name), 1);
}

// Calls visit(group, option) for each of the groups that has the option; fails if none has.
template <class G, class Visit>
void for_each_owner(std::span<G> groups, std::string_view name, OptionTable also_known,
                    const Visit &visit) {
  bool is_known = false;
  for (G &group : groups) {
    if (const auto option = find_option(group.rule().options, name)) {
      is_known = true;
      try {
        visit(group, *option);
      } catch (const Error &error) {
        if (groups.size() == 1) throw;
        fail(error.status(), "group ", Quoted{group.name()}, ": ", error.what());
      }
    }
  }
  if (is_known) return;
  if (find_option(Settings::options, name)) {
    fail(Status::name, name, " is an option of the handle, not of a group");
  }
  std::vector<Option> known;
  for (const Group &group : groups) {
    for (const Option &option : group.rule().options) {
      if (!find_option(known, option.name)) known.push_back(option);
    }
  }
  fail_unknown_option(name, groups.size() == 1 ? groups[0].rule().name : "", known, also_known);
}

// What else a call that names this group would have accepted.
OptionTable handle_options_unless(const char *group) {
  return group == nullptr ? Settings::options : OptionTable{};
}

}  // namespace

void Model::set(const char *group, std::string_view name, double value) {
  const std::span<Group> groups = groups_named(*this, groups_, group);
  for_each_owner(groups, name, handle_options_unless(group),
                 [&](Group &owner, std::size_t i) { owner.check_set(i, value); });
  for_each_owner(groups, name, {}, [&](Group &owner, std::size_t i) { owner.set(i, value); });
}

void Model::set_schedule(const char *group, std::string_view name,
                         const Group::SharedSchedule &schedule) {
  const std::span<Group> groups = groups_named(*this, groups_, group);
  for_each_owner(groups, name, {},
                 [&](Group &owner, std::size_t i) { owner.check_schedule(i, schedule.get()); });
  for_each_owner(groups, name, {},
                 [&](Group &owner, std::size_t i) { owner.set_schedule(i, schedule); });
}

double Model::get(const char *group, std::string_view name,
                  std::optional<std::uint64_t> steps_taken) const {
  const Group *first = nullptr;
  double common = 0;
  for_each_owner(groups_named(*this, groups_, group), name, handle_options_unless(group),
                 [&](const Group &owner, std::size_t i) {
                   const double value =
                       steps_taken ? owner.scheduled_values(*steps_taken)[i] : owner.values()[i];
                   if (first == nullptr) {
                     first = &owner;
                     common = value;
                   } else if (value != common) {
                     fail(Status::value, name, " is ", value, ", which differs from ", common,
                          " in ", Quoted{first->name()}, "; name the group");
                   }
                 });
  return common;
}

}  // namespace optstep
