#include "checkpoint/snapshot.hpp"

#include <utility>

namespace optstep::checkpoint {
namespace {

void add_array(Snapshot &snapshot, ArrayRecord record, const Slot *slot, const Array &memory,
               Slice slice) {
  record.name = slot == nullptr ? kParamsName : slot->name;
  record.format = memory.format;
  snapshot.slices.push_back({snapshot.arrays.size(), memory, slice.first, slice.count});
  snapshot.slots.push_back(slot);
  snapshot.arrays.push_back(std::move(record));
}

void add_groups(Snapshot &snapshot, const Optimizer &optimizer) {
  for (std::size_t i = 0; i < optimizer.model().groups().size(); ++i) {
    const Group &group = optimizer.model().groups()[i];
    for (const StateEntry &entry : layout_of(group)) {
      if (entry.is_number()) continue;
      add_array(
          snapshot,
          {.owner = i, .owner_name = group.name(), .owned_by = Owner::group, .count = entry.count},
          entry.slot, optimizer.store().group_state(i)[entry], {0, entry.count});
    }
  }
}

void add_tensors(Snapshot &snapshot, const Optimizer &optimizer, std::span<void *const> params) {
  Layout layout;
  for (std::size_t i = 0; i < optimizer.model().tensors().size(); ++i) {
    const TensorSpec &spec = optimizer.model().tensors()[i];
    const Tensor &tensor = optimizer.store().tensors()[i];
    const std::size_t first = tensor.storage.first;
    if (!params.empty()) {
      add_array(snapshot, {.owner = i, .owner_name = spec.name, .count = spec.size}, nullptr,
                {Array{params[i], spec.param_format}.at(first), spec.param_format},
                {first, tensor.size});
    }
    layout = optimizer.store().layout(optimizer.model(), i, std::move(layout));
    for (const StateEntry &entry : layout) {
      if (entry.is_number()) continue;
      const bool holds_values = entry.index == kAccumulated
                                    ? optimizer.progress().accumulator.has(i)
                                    : tensor.state().is_filled(entry);
      if (!holds_values) continue;
      add_array(snapshot, {.owner = i, .owner_name = spec.name, .count = entry.whole_count},
                entry.slot, tensor.state()[entry], {first, entry.count});
    }
  }
}

// Gives the arrays their offsets, and returns the bytes of data.
std::uint64_t lay_out(std::span<ArrayRecord> arrays) {
  std::uint64_t next = 0;
  // Widest first, so that every array is aligned and there are no gaps.
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (ArrayRecord &array : arrays) {
      if (size_of(array.format) == width) array.offset = std::exchange(next, next + array.bytes());
    }
    if (width != sizeof(std::uint16_t)) continue;
    for (ArrayRecord &array : arrays) {
      if (array.has_bases())
        array.bases_offset = std::exchange(next, next + bases_bytes(array.count));
    }
  }
  return next;
}

}  // namespace

Snapshot take_snapshot(const Optimizer &optimizer, std::span<void *const> params, bool has_state) {
  Snapshot snapshot{.has_state = has_state};
  if (!has_state) return snapshot;
  optimizer.require_state(kAllTensors);
  add_groups(snapshot, optimizer);
  add_tensors(snapshot, optimizer, params);
  snapshot.data_bytes = lay_out(snapshot.arrays);
  return snapshot;
}

}  // namespace optstep::checkpoint
