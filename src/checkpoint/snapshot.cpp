#include "checkpoint/snapshot.hpp"

#include <algorithm>

namespace optstep::checkpoint {
namespace {

Numbers saved_options(OptionTable table, const OptionValues &values) {
  Numbers options;
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].access == Access::read_only || stays_with_handle(table[i])) continue;
    options.emplace_back(table[i].name, values[i]);
  }
  return options;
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

void add_tensor(Snapshot &snapshot, const Optimizer &optimizer, std::size_t index,
                std::span<void *const> params) {
  const TensorSpec &spec = optimizer.model().tensors()[index];
  const Group &group = optimizer.group_of(index);
  const Store &store = optimizer.store();
  const Progress &progress = store.progress()[index];
  std::vector<ArrayRecord> &arrays = snapshot.manifest.arrays;
  const Tensor &tensor = store.tensors()[index];
  const auto add = [&](std::string_view name, const Array &array, std::size_t count,
                       std::size_t whole_count, bool is_flat) {
    snapshot.shares.push_back({arrays.size(), array, tensor.storage.first, count});
    arrays.push_back({std::string(name), index, array.format, whole_count, is_flat});
  };

  TensorRecord record{spec.name, spec.group, spec.shape, {}, arrays.size()};
  for (const NamedNumber &number : store.numbers(index, group)) {
    record.numbers.emplace_back(number.name, number_at(progress, number.index));
  }
  if (!params.empty()) {
    const Array whole{params[index], spec.param_format};
    add(kParams, {whole.at(tensor.storage.first), whole.format}, tensor.size, spec.size, false);
  }
  for (const NamedArray &array : store.arrays(index, group)) {
    if ((progress.unfilled & array.unfilled_bit) != 0) continue;
    add(array.name, array.array, array.count, array.whole_count,
        array.extent != Slot::Extent::element);
  }
  if (optimizer.accumulator().has(index)) {
    add(kAccumulated, tensor.accumulated, tensor.size, spec.size, false);
  }
  record.end_array = arrays.size();
  snapshot.manifest.tensors.push_back(std::move(record));
}

}  // namespace

Snapshot take_snapshot(const Optimizer &optimizer, std::span<void *const> params) {
  Snapshot snapshot{{.options = saved_options(Settings::options, optimizer.settings().values()),
                     .averages = optimizer.settings().averages(),
                     .counters = optimizer.counters(),
                     .accumulated_weight = optimizer.accumulator().weight,
                     .overflowed = optimizer.accumulator().overflowed,
                     .notes = optimizer.notes()}};
  const Model &model = optimizer.model();
  for (const Group &group : model.groups()) snapshot.manifest.groups.push_back(record_of(group));
  snapshot.manifest.tensors.reserve(model.tensors().size());
  for (std::size_t i = 0; i < model.tensors().size(); ++i)
    add_tensor(snapshot, optimizer, i, params);
  return snapshot;
}

}  // namespace optstep::checkpoint
