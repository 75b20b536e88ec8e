#include "checkpoint/snapshot.hpp"

#include <utility>

namespace optstep::checkpoint {
namespace {

Numbers saved_options(OptionTable table, const OptionValues &values) {
  Numbers options;
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].saved == Saved::restored) options.emplace_back(table[i].name, values[i]);
  }
  return options;
}

void add_array(Snapshot &snapshot, ArrayRecord record, const Array &memory, Slice slice) {
  record.format = memory.format;
  snapshot.slices.push_back({snapshot.manifest.arrays.size(), memory, slice.first, slice.count});
  snapshot.manifest.arrays.push_back(std::move(record));
}

void add_group(Snapshot &snapshot, const Group &group) {
  const OptionTable table = group.rule().options;
  GroupRecord record{group.name(), group.rule().name, saved_options(table, group.values())};
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (group.schedule(i)) record.schedules.emplace(table[i].name, group.schedule(i));
    if (group.values()[i] == 0 && group.has_slots_that_need(table[i].name)) {
      record.reserved.emplace_back(table[i].name);
    }
  }
  snapshot.manifest.groups.push_back(std::move(record));
}

void add_tensor(Snapshot &snapshot, const Optimizer &optimizer, std::size_t index,
                std::span<void *const> params) {
  const TensorSpec &spec = optimizer.model().tensors()[index];
  const Tensor &tensor = optimizer.store().tensors()[index];
  const StateRef &state = tensor.state();
  const std::size_t first = tensor.storage.first;
  TensorRecord record{
      spec.name, spec.group, spec.shape, {.first_array = snapshot.manifest.arrays.size()}};
  if (!params.empty()) {
    add_array(snapshot, {.name = std::string(kParamsName), .tensor = index, .count = spec.size},
              {Array{params[index], spec.param_format}.at(first), spec.param_format},
              {first, tensor.size});
  }
  for (const StateEntry &entry : optimizer.store().layout(optimizer.model(), index)) {
    if (entry.is_number()) {
      if (!entry.is_internal())
        record.state.numbers.emplace_back(entry.name, state.numbers[entry.index]);
    } else if (entry.index == kAccumulated ? optimizer.progress().accumulator.has(index)
                                           : state.is_filled(entry)) {
      add_array(snapshot,
                {.name = entry.name,
                 .tensor = index,
                 .count = entry.whole_count,
                 .is_flat = !entry.slot->is_streamed()},
                state[entry], {first, entry.count});
    }
  }
  for (const StateEntry &entry : layout_of(optimizer.model().group_of(index))) {
    record.state.numbers.emplace_back(
        entry.name, optimizer.store().group_state(spec.group).numbers[entry.index]);
  }
  record.state.end_array = snapshot.manifest.arrays.size();
  snapshot.manifest.tensors.push_back(std::move(record));
}

}  // namespace

Snapshot take_snapshot(const Optimizer &optimizer, std::span<void *const> params) {
  Snapshot snapshot{{.options = saved_options(Settings::options, optimizer.settings().values()),
                     .averages = optimizer.settings().averages(),
                     .progress = optimizer.progress(),
                     .notes = optimizer.notes()}};
  const Model &model = optimizer.model();
  for (const Group &group : model.groups()) add_group(snapshot, group);
  snapshot.manifest.tensors.reserve(model.tensors().size());
  for (std::size_t i = 0; i < model.tensors().size(); ++i)
    add_tensor(snapshot, optimizer, i, params);
  return snapshot;
}

}  // namespace optstep::checkpoint
