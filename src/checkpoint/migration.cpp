#include "checkpoint/migration.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

namespace optstep::checkpoint {
namespace {

// Each tensor of a prodigy group had a copy of the group's numbers. The one in force was that with
// the highest count of steps, k.
void move_numbers_to_groups(Manifest &manifest) {
  constexpr std::array<std::string_view, 4> kOfGroup{"k", "d", "d_max", "d_numerator"};
  for (TensorRecord &tensor : manifest.tensors) {
    GroupRecord &group = manifest.groups[tensor.group];
    if (group.rule != "prodigy") continue;
    Numbers &own = tensor.state.numbers;
    const auto moved = std::ranges::partition(
        own, [&](const auto &number) { return std::ranges::count(kOfGroup, number.first) == 0; });
    Numbers copy(moved.begin(), moved.end());
    own.erase(moved.begin(), moved.end());
    const auto steps_in = [](const Numbers &numbers) {
      return find_number(numbers, "k").value_or(-1);
    };
    if (group.state.numbers.empty() || steps_in(copy) > steps_in(group.state.numbers))
      group.state.numbers = std::move(copy);
  }
}

// Schedule-Free took any beta above 0. One that is now too small rises to the least that is
// accepted, and a schedule that would take it lower gives way to its value in force.
void raise_small_betas(Manifest &manifest) {
  std::vector<bool> is_float(manifest.groups.size());
  for (const ArrayRecord &array : manifest.arrays) {
    if (array.name == "z" && array.format != Format::f64)
      is_float[manifest.tensors[array.tensor].group] = true;
  }
  for (std::size_t i = 0; i < manifest.groups.size(); ++i) {
    GroupRecord &group = manifest.groups[i];
    if (!group.rule.starts_with("schedule_free_")) continue;
    const double least = is_float[i] ? 1e-3 : 1e-12;
    for (auto &[name, beta] : group.options) {
      if ((name != "momentum" && name != "beta1") || !(beta > 0)) continue;
      const auto found = group.schedules.find(name);
      if (found != group.schedules.end() && std::min(beta, beta * found->second->least()) < least) {
        beta *= found->second->multiplier(manifest.progress.step);
        group.schedules.erase(found);
      }
      beta = std::max(beta, least);
    }
  }
}

}  // namespace

void migrate_from_version1(Manifest &manifest) {
  move_numbers_to_groups(manifest);
  raise_small_betas(manifest);
}

}  // namespace optstep::checkpoint
