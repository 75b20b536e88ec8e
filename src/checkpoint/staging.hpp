// A load on its way: a second optimizer that is filled, verified, and moved over the handle's.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/match.hpp"
#include "checkpoint/transfer.hpp"
#include "optimizer.hpp"
#include "platform/arena.hpp"

namespace optstep::checkpoint {

class Staging {
 public:
  // Takes all but the elements of the checkpoint's arrays. `params` has the caller's pointer for
  // each tensor, or is empty.
  Staging(const Optimizer &handle, const Manifest &manifest, LoadMode mode,
          std::span<void *const> params);

  // Where each of the manifest's arrays goes, in order. Those that are not wanted have no memory.
  [[nodiscard]] std::span<const ArraySlice> slices() const { return slices_; }

  [[nodiscard]] bool takes(std::size_t tensor) const { return match_.tensors[tensor] != nullptr; }

  // Once the slices are read and verified. Returns the number of tensors taken.
  std::size_t commit(Optimizer &handle) noexcept;

 private:
  // Bytes that go to the caller's memory once all is verified.
  struct Delivery {
    const void *from;
    void *to;
    std::size_t bytes;
  };

  void take_state(const Optimizer &handle, const Model &model, const Settings &settings,
                  const Store &store);
  void deliver_state(const Optimizer &handle, const Model &model, const Store &store,
                     const Accumulator *accumulated);
  // These fill the new store.
  void take_tensor(const Model &model, const Store &store, std::size_t tensor, bool keeps_average);
  void take_groups(const Optimizer &handle, const Model &model, const Store &store);
  void take_accumulated(const Model &model, const Store &store, Accumulator &accumulator);
  void stage_params(const Model &model, const Store &store, std::span<void *const> params);
  // Has the manifest's array read into this memory, if it has so many elements in all.
  void direct(std::size_t array, const Array &memory, Slice slice, std::size_t whole_count);

  const Manifest &manifest_;
  Match match_;
  std::vector<ArraySlice> slices_;
  std::vector<bool> takes_group_;
  std::vector<Delivery> deliveries_;
  std::optional<Store> for_caller_;  // holds the state on its way to the caller's memory
  Arena params_memory_;
  std::optional<Optimizer> staged_;
};

}  // namespace optstep::checkpoint
