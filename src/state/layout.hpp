// What state a tensor or a group has, wherever that is kept.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "model/settings.hpp"
#include "model/tensor_spec.hpp"
#include "simd/kernels.hpp"

namespace optstep {

// Places among a tensor's numbers. Number i of its rule is at kFirstNumber + i. Counts are doubles,
// exact to 2^53, so that all numbers are read and written alike.
enum NumberIndex : std::size_t {
  kStep,
  kAverageCount,
  kAverageLag,  // the present weights' share of the average, which its array has yet to take in
  kUnfilled,    // a bit, by ArrayIndex, for each copy of the weights that is yet to be taken
  kFirstNumber
};

// The elements of a tensor whose state this process holds. `first` is at a chunk.
struct Slice {
  std::size_t first = 0;
  std::size_t count = 0;
};

// A named number or array.
struct StateEntry {
  const char *name;
  std::size_t index;           // a NumberIndex or an ArrayIndex
  const Slot *slot = nullptr;  // null for a number
  Format format = Format::f64;
  std::size_t count = 1;
  std::size_t whole_count = 1;  // `count` is less in a slice
  std::size_t copies = 1;       // of its slot's shape, in that count
  double initial = 0;
  Range range{};  // of a number

  [[nodiscard]] bool is_number() const { return slot == nullptr; }
  // The engine's own records, which a caller neither lists nor writes.
  [[nodiscard]] bool is_internal() const {
    return index == (is_number() ? std::size_t{kUnfilled} : kAccumulated);
  }
  [[nodiscard]] std::uint64_t unfilled_bit() const {
    return !is_number() && slot->copies_weights ? std::uint64_t{1} << index : 0;
  }

  // Whether a number can have come to this value.
  [[nodiscard]] bool admits(double value) const;

  // 8-bit elements are padded to whole vectors, and followed by their bases.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] Array array_at(void *data) const;
};

// Numbers first, and "step" first of those.
using Layout = std::vector<StateEntry>;

// The arrays that the handle's options give to every tensor.
struct Extras {
  explicit Extras(const Settings &settings)
      : average(settings.averages()), accumulated(settings["accumulate"] != 0) {}

  bool average;
  bool accumulated;
};

// The most entries that a layout has under this rule.
inline std::size_t most_entries(const RuleInfo &rule) {
  return kFirstNumber + rule.numbers.size() + kFirstSlot + rule.slots.size();
}

// Fails if an array is too large for any machine. These take over the memory of `room`, and
// allocate nothing if that has the capacity for most_entries.
Layout layout_of(const TensorSpec &tensor, const Group &group, Extras extras, Slice slice,
                 Layout room = {});
Layout layout_of(const Group &group, Layout room = {});

// The dimensions of a whole array of the tensor, slowest first.
std::vector<std::size_t> shape_of(const Slot &slot, const TensorSpec &tensor, const Group &group);

// Those of an array as the caller would hold it: in the tensor's layout, or flat if it is opaque, a
// slice or a group's.
std::vector<std::size_t> shape_for_caller(const StateEntry &entry, const TensorSpec &tensor,
                                          const Group &group);

// Where the state of a tensor or a group is.
struct StateRef {
  double *numbers = nullptr;
  Array *arrays = nullptr;

  [[nodiscard]] std::uint64_t unfilled() const {
    return static_cast<std::int64_t>(numbers[kUnfilled]);
  }
  [[nodiscard]] bool is_unfilled(ArrayIndex array) const { return (unfilled() >> array & 1U) != 0; }
  void set_unfilled(std::uint64_t bits) const { numbers[kUnfilled] = static_cast<double>(bits); }
  [[nodiscard]] bool is_filled(const StateEntry &entry) const {
    return (unfilled() & entry.unfilled_bit()) == 0;
  }
  void mark_filled(const StateEntry &entry) const {
    set_unfilled(unfilled() & ~entry.unfilled_bit());
  }

  // A number is an array of one double.
  [[nodiscard]] Array operator[](const StateEntry &entry) const {
    return entry.is_number() ? Array{&numbers[entry.index], Format::f64} : arrays[entry.index];
  }
};

}  // namespace optstep
