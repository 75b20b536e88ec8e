#include "checkpoint/snapshot.hpp"

#include <utility>

namespace optstep::checkpoint {
namespace {

Numbers saved_options(OptionTable table, const OptionValues &values) {
  Numbers options;
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].saved != Saved::never) options.emplace_back(table[i].name, values[i]);
  }
  return options;
}

void add_array(Snapshot &snapshot, ArrayRecord record, const Array &memory, Slice slice) {
  record.format = memory.format;
  snapshot.slices.push_back({snapshot.manifest.arrays.size(), memory, slice.first, slice.count});
  snapshot.manifest.arrays.push_back(std::move(record));
}

GroupRecord record_of(const Group &group) {
  const OptionTable table = group.rule().options;
  GroupRecord record{group.name(), group.rule().name, saved_options(table, group.values())};
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (group.schedule(i)) record.schedules.emplace(table[i].name, group.schedule(i));
    if (group.values()[i] == 0 && group.has_slots_that_need(table[i].name)) {
      record.reserved.emplace_back(table[i].name);
    }
  }
  return record;
}

TensorRecord record_of(const TensorSpec &spec) {
  return {spec.name,         spec.group,       spec.shape,           spec.is_column_major,
          spec.param_format, spec.grad_format, spec.max_sparse_rows, spec.plan.matrices};
}

StateRecord add_group_state(Snapshot &snapshot, const Optimizer &optimizer, std::size_t index) {
  const StateRef &state = optimizer.store().group_state(index);
  StateRecord record{.first_array = snapshot.manifest.arrays.size()};
  for (const StateEntry &entry : layout_of(optimizer.model().groups()[index])) {
    if (entry.is_number()) {
      record.numbers.emplace_back(entry.name, state.numbers[entry.index]);
    } else {
      add_array(snapshot,
                {.name = entry.name,
                 .owner = index,
                 .count = entry.count,
                 .own_shape = Shape{entry.count},
                 .owned_by = Owner::group},
                state[entry], {0, entry.count});
    }
  }
  record.end_array = snapshot.manifest.arrays.size();
  return record;
}

StateRecord add_tensor_state(Snapshot &snapshot, const Optimizer &optimizer, std::size_t index,
                             std::span<void *const> params) {
  const TensorSpec &spec = optimizer.model().tensors()[index];
  const Tensor &tensor = optimizer.store().tensors()[index];
  const StateRef &state = tensor.state();
  const std::size_t first = tensor.storage.first;
  StateRecord record{.first_array = snapshot.manifest.arrays.size()};
  if (!params.empty()) {
    add_array(snapshot, {.name = std::string(kParamsName), .owner = index, .count = spec.size},
              {Array{params[index], spec.param_format}.at(first), spec.param_format},
              {first, tensor.size});
  }
  for (const StateEntry &entry : optimizer.store().layout(optimizer.model(), index)) {
    if (entry.is_number()) {
      if (!entry.is_internal()) record.numbers.emplace_back(entry.name, state.numbers[entry.index]);
    } else if (entry.index == kAccumulated ? optimizer.progress().accumulator.has(index)
                                           : state.is_filled(entry)) {
      ArrayRecord array{.name = entry.name, .owner = index, .count = entry.whole_count};
      if (!entry.slot->is_streamed())
        array.own_shape = shape_of(*entry.slot, spec, optimizer.model().group_of(index));
      add_array(snapshot, std::move(array), state[entry], {first, entry.count});
    }
  }
  record.end_array = snapshot.manifest.arrays.size();
  return record;
}

}  // namespace

Snapshot take_snapshot(const Optimizer &optimizer, std::span<void *const> params, bool has_state) {
  if (has_state) optimizer.require_state(kAllTensors);
  Snapshot snapshot{{.options = saved_options(Settings::options, optimizer.settings().values()),
                     .averages = optimizer.settings().averages(),
                     .progress = optimizer.progress(),
                     .notes = optimizer.notes()}};
  Manifest &manifest = snapshot.manifest;
  const Model &model = optimizer.model();
  manifest.tensors.reserve(model.tensors().size());
  for (const Group &group : model.groups()) manifest.groups.push_back(record_of(group));
  for (const TensorSpec &spec : model.tensors()) manifest.tensors.push_back(record_of(spec));
  manifest.has_state = has_state;
  if (!has_state) return snapshot;
  for (std::size_t i = 0; i < model.groups().size(); ++i)
    manifest.groups[i].state = add_group_state(snapshot, optimizer, i);
  for (std::size_t i = 0; i < model.tensors().size(); ++i) {
    manifest.tensors[i].state = add_tensor_state(snapshot, optimizer, i, params);
    const Accumulator &accumulator = optimizer.progress().accumulator;
    if (const RowSet *rows = accumulator.rows_of(i, optimizer.store().tensors()[i]);
        rows != nullptr && accumulator.has(i)) {
      rows->for_each([&, &list = manifest.tensors[i].accumulated_rows.emplace()](std::size_t row) {
        list.push_back(row);
      });
    }
  }
  return snapshot;
}

}  // namespace optstep::checkpoint
