#include "state/layout.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace optstep {
namespace {

constexpr Slot kAverageSlot{.name = "average", .min_bits = 32, .copies_weights = true};
constexpr Slot kMasterSlot{.name = "master", .min_bits = 32, .copies_weights = true};
constexpr Slot kAccumulatedSlot{.name = "accumulated", .min_bits = 32};

std::size_t padded_codes(std::size_t count) { return round_up(count, kMaxLanes); }

// Calls visit(extent) for each dimension of the slot's array, slowest first.
template <class Visit>
void for_each_extent(const Slot &slot, const TensorSpec &tensor, const Group &group,
                     const Visit &visit) {
  using enum Slot::Shape;
  if (const std::size_t copies = tensor.copies_of(slot, group); copies != 1) visit(copies);
  if (slot.shape == elements) {
    for (const std::size_t extent : tensor.shape) visit(extent);
    return;
  }
  const Matrices &matrices = tensor.plan.matrices;
  if (matrices.count != 1) visit(matrices.count);
  if (slot.shape == single) return;
  const std::size_t side =
      slot.shape == rows || slot.shape == row_square ? matrices.rows : matrices.columns;
  visit(side);
  if (slot.shape == row_square || slot.shape == column_square) visit(side);
}

std::size_t count_of(const Slot &slot, const TensorSpec &tensor, const Group &group) {
  if (slot.is_streamed()) return tensor.size;
  std::size_t count = 1;
  for_each_extent(slot, tensor, group, [&](std::size_t extent) {
    tensor.require(count == 0 || extent <= TensorSpec::kMaxElements / count, Status::memory,
                   "its state ", slot.name, " is too large to be allocated");
    count *= extent;
  });
  return count;
}

double initial_of(const Group &group, const char *option, double otherwise) {
  return option == nullptr ? otherwise : group.value_of(option);
}

void add_numbers(Layout &layout, const Group &group, Owner owner) {
  std::size_t index = kFirstNumber;
  for (const Number &number : group.rule().numbers) {
    if (number.owner == owner) {
      layout.push_back({.name = number.name,
                        .index = index,
                        .initial = initial_of(group, number.starts_at, number.initial),
                        .range = number.range});
    }
    ++index;
  }
}

}  // namespace

bool StateEntry::admits(double value) const {
  // A run that diverges can take an unbounded sum to Inf or NaN, and is still its own state.
  if (range.max == DBL_MAX && !std::isfinite(value)) return true;
  if (!accepts(range, value, Precision::f64)) return false;
  return index != kUnfilled ||
         (static_cast<std::uint64_t>(value) & ~static_cast<std::uint64_t>(initial)) == 0;
}

std::size_t StateEntry::bytes() const {
  return size_of(format) == 1 ? padded_codes(count) + bases_bytes(count) : count * size_of(format);
}

Array StateEntry::array_at(void *data) const {
  Array array{data, format};
  if (data != nullptr && size_of(format) == 1) {
    array.bases = reinterpret_cast<std::uint16_t *>(array.at(padded_codes(count)));
  }
  return array;
}

std::vector<std::size_t> shape_of(const Slot &slot, const TensorSpec &tensor, const Group &group) {
  std::vector<std::size_t> shape;
  for_each_extent(slot, tensor, group, [&](std::size_t extent) { shape.push_back(extent); });
  return shape;
}

std::vector<std::size_t> shape_for_caller(const StateEntry &entry, const TensorSpec &tensor,
                                          const Group &group) {
  if (entry.is_number()) return {};
  if (size_of(entry.format) == 1) return {entry.bytes()};
  if (entry.slot->owner == Owner::group || entry.count != entry.whole_count) return {entry.count};
  std::vector<std::size_t> shape = shape_of(*entry.slot, tensor, group);
  if (tensor.is_column_major) std::ranges::reverse(shape);
  return shape;
}

Layout layout_of(const TensorSpec &tensor, const Group &group, Extras extras, Slice slice,
                 Layout room) {
  const std::span<const Slot> slots = group.rule().slots;
  Layout layout = std::move(room);
  layout.clear();
  layout.reserve(most_entries(group.rule()));
  layout.push_back({.name = "step", .index = kStep, .range = kCount});
  add_numbers(layout, group, Owner::tensor);
  if (extras.average) {
    layout.push_back({.name = "average_count", .index = kAverageCount, .range = kCount});
    layout.push_back({.name = "average_lag", .index = kAverageLag, .range = kUpToOne});
  }
  const auto numbers = std::ssize(layout);

  std::uint64_t copies = 0;
  const auto add = [&](const Slot &slot, std::size_t index) {
    const auto bits = static_cast<int>(group["state_bits"]);
    const std::size_t whole = count_of(slot, tensor, group);
    // Only a tensor whose arrays are all streamed is ever cut, so any other is here whole or not.
    const std::size_t held = slice.count == tensor.size ? whole
                             : slot.is_streamed()       ? slice.count
                                                        : 0;
    layout.push_back({.name = slot.name,
                      .index = index,
                      .slot = &slot,
                      .format = bits == 32 ? tensor.arithmetic() : slot.format(bits),
                      .count = held,
                      .whole_count = whole,
                      .copies = tensor.copies_of(slot, group),
                      .initial = initial_of(group, slot.starts_at, 0)});
    copies |= layout.back().unfilled_bit();
  };
  for (std::size_t s = 0; s < slots.size(); ++s) {
    if (tensor.copies_of(slots[s], group) != 0) add(slots[s], kFirstSlot + s);
  }
  if (extras.average) add(kAverageSlot, kAverage);
  if (tensor.has_master(group)) add(kMasterSlot, kMaster);
  if (extras.accumulated) add(kAccumulatedSlot, kAccumulated);

  if (copies != 0) {
    const auto all = static_cast<double>(copies);
    layout.insert(layout.begin() + numbers, {.name = "unfilled",
                                             .index = kUnfilled,
                                             .initial = all,
                                             .range = {.min = 0, .max = all, .integer = true}});
  }
  return layout;
}

Layout layout_of(const Group &group, Layout room) {
  Layout layout = std::move(room);
  layout.clear();
  add_numbers(layout, group, Owner::group);
  const std::span<const Slot> slots = group.rule().slots;
  for (std::size_t s = 0; s < slots.size(); ++s) {
    const Slot &slot = slots[s];
    if (slot.owner != Owner::group || !group.has_slot(slot)) continue;
    const std::size_t count = slot.repeat == nullptr ? 1 : slot.repeat(group.values(), {});
    layout.push_back({.name = slot.name,
                      .index = kFirstSlot + s,
                      .slot = &slot,
                      .count = count,
                      .whole_count = count,
                      .initial = initial_of(group, slot.starts_at, 0)});
  }
  return layout;
}

}  // namespace optstep
