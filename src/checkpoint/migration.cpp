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
    const auto moved = std::partition(own.begin(), own.end(), [&](const auto &number) {
      return std::ranges::count(kOfGroup, number.first) == 0;
    });
    Numbers copy(moved, own.end());
    own.erase(moved, own.end());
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
      is_float[manifest.tensors[array.owner].group] = true;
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

// Format 1 did not say how tensors were held, but their arrays show most of it.
void infer_formats(Manifest &manifest) {
  struct Held {
    std::size_t state_bytes = 4;
    bool has_master = false;
  };
  std::vector<Held> groups(manifest.groups.size());
  for (TensorRecord &tensor : manifest.tensors) {
    const auto arrays =
        std::span(manifest.arrays)
            .subspan(tensor.state.first_array, tensor.state.end_array - tensor.state.first_array);
    const auto params = std::ranges::find(arrays, kParamsName, &ArrayRecord::name);
    if (!arrays.empty())
      tensor.param_format =
          params == arrays.end() ? arithmetic_of(arrays[0].format) : params->format;
    tensor.grad_format = tensor.param_format;
    Held &held = groups[tensor.group];
    for (const ArrayRecord &array : arrays) {
      if (array.name != kParamsName)
        held.state_bytes = std::min(held.state_bytes, size_of(array.format));
      held.has_master =
          held.has_master || (array.name == "master" && size_of(tensor.param_format) == 2);
    }
  }
  for (std::size_t i = 0; i < groups.size(); ++i) {
    manifest.groups[i].options.emplace_back("state_bits", 8 * groups[i].state_bytes);
    manifest.groups[i].options.emplace_back("master_weights", groups[i].has_master);
  }
}

// Muon always multiplied at full precision, and read a tensor as one matrix.
void add_muons_options(Manifest &manifest) {
  for (GroupRecord &group : manifest.groups) {
    if (group.rule != "muon") continue;
    group.options.emplace_back("ns_bits", 32);
    group.options.emplace_back("stack_dims", 0);
  }
}

}  // namespace

void migrate_from_version1(Manifest &manifest) {
  move_numbers_to_groups(manifest);
  raise_small_betas(manifest);
  infer_formats(manifest);
  add_muons_options(manifest);
}

std::optional<Matrices> matrices_in_version1(const TensorSpec &tensor, std::string_view rule) {
  if (rule != "muon") return std::nullopt;
  if (!tensor.is_column_major) return tensor.as_rows();
  const Matrices in_memory = tensor.as_matrices(0, tensor.shape.size() - 1);
  return Matrices{1, in_memory.columns, in_memory.rows, true};
}

}  // namespace optstep::checkpoint
