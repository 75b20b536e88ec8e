#include "checkpoint/migration.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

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

}  // namespace

void migrate_from_version1(Manifest &manifest) { move_numbers_to_groups(manifest); }

}  // namespace optstep::checkpoint
