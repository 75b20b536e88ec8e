#include "checkpoint/match.hpp"

#include <algorithm>
#include <map>
#include <string_view>

#include "checkpoint/fields.hpp"
#include "checkpoint/migration.hpp"

namespace optstep::checkpoint {
namespace {

std::string_view name_of(const TensorSpec &tensor) { return tensor.name; }
std::string_view name_of(const Group &group) { return group.name(); }

std::string bracketed(const Shape &shape) { return concatenate("[", join(shape), "]"); }

std::string in_words(const Matrices &matrices) {
  return concatenate(matrices.count, " of ", matrices.rows, "x", matrices.columns,
                     matrices.is_column_major ? ", column-major" : "");
}

std::string contrast(std::string_view what, const auto &saved, const auto &own) {
  return concatenate("has ", what, " ", saved, " in the checkpoint but ", own, " in the handle");
}

// difference(item, record) says why the two are no pair, or is empty.
template <class Item, class Record, class Difference>
std::vector<const Record *> pair_up(std::string_view kind, std::span<const Item> items,
                                    const std::vector<Record> &records, bool is_matching,
                                    const Difference &difference) {
  // Most often the two are in one order, and need no index.
  std::size_t alike = 0;
  while (alike < std::min(items.size(), records.size()) &&
         name_of(items[alike]) == records[alike].name)
    ++alike;
  std::map<std::string_view, const Record *> unpaired;
  for (const Record &record : std::span(records).subspan(alike))
    unpaired.emplace(record.name, &record);
  const auto namesake = [&](std::size_t item) -> const Record * {
    if (item < alike) return &records[item];
    const auto found = unpaired.extract(name_of(items[item]));
    return found ? found.mapped() : nullptr;
  };

  std::vector<const Record *> pairs;
  pairs.reserve(items.size());
  for (const Item &item : items) {
    const Record *record = namesake(pairs.size());
    const std::string why =
        record != nullptr ? difference(item, *record) : "is not in the checkpoint";
    if (!why.empty() && !is_matching)
      fail(Status::mismatch, kind, " ", Quoted{name_of(item)}, " ", why);
    pairs.push_back(why.empty() ? record : nullptr);
  }
  if (!unpaired.empty() && !is_matching) {
    fail(Status::mismatch, kind, " ", Quoted{unpaired.begin()->first},
         " is in the checkpoint but not in the handle");
  }
  return pairs;
}

std::string rule_difference(const Group &group, const GroupRecord &record) {
  if (record.rule == group.rule().name) return "";
  return contrast("the rule", Quoted{record.rule}, Quoted{group.rule().name});
}

}  // namespace

Match match(const Model &model, const Manifest &manifest, LoadMode mode) {
  const auto pair_groups = [&] {
    return pair_up("group", model.groups(), manifest.groups, mode.is_matching, rule_difference);
  };
  if (mode.is_handle_only)
    return {std::vector<const TensorRecord *>(model.tensors().size()), pair_groups()};
  if (!manifest.has_state) {
    fail(Status::mismatch,
         "the checkpoint was saved without its caller's state; load it with OPT_LOAD_HANDLE_ONLY");
  }
  const auto difference = [&](const TensorSpec &tensor, const TensorRecord &record) {
    const Group &group = model.groups()[tensor.group];
    const GroupRecord &saved_group = manifest.groups[record.group];
    if (record.shape != tensor.shape) {
      return contrast("the shape", bracketed(record.shape), bracketed(tensor.shape));
    }
    std::string why = rule_difference(group, saved_group);
    const std::optional<Matrices> matrices =
        record.matrices ? record.matrices : matrices_in_version1(tensor, group.rule().name);
    if (why.empty() && matrices && matrices != tensor.plan.matrices) {
      return contrast("the matrices", in_words(*matrices), in_words(tensor.plan.matrices));
    }
    if (!why.empty() || mode.is_state_only || mode.is_matching) return why;
    if (saved_group.name == group.name()) return why;
    return contrast("the group", Quoted{saved_group.name}, Quoted{group.name()});
  };
  Match pairs{pair_up("tensor", model.tensors(), manifest.tensors, mode.is_matching, difference)};
  if (std::ranges::count(pairs.tensors, nullptr) == std::ssize(pairs.tensors)) {
    const TensorSpec &own = model.tensors().front();
    const auto namesake = std::ranges::find(manifest.tensors, own.name, &TensorRecord::name);
    if (namesake != manifest.tensors.end()) {
      fail(Status::mismatch, "no tensor matches: ", Quoted{own.name}, " ",
           difference(own, *namesake));
    }
    fail(Status::mismatch, "no tensor matches: the handle has names such as ", Quoted{own.name},
         ", and the checkpoint ",
         manifest.tensors.empty() ? "none" : concatenate(Quoted{manifest.tensors.front().name}));
  }
  if (!mode.is_state_only) pairs.groups = pair_groups();
  return pairs;
}

}  // namespace optstep::checkpoint
