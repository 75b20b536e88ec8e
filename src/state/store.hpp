// The state of a handle's tensors and groups: where it is, and how it starts.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/model.hpp"
#include "platform/team.hpp"
#include "state/tensor.hpp"

namespace optstep {

// Each member that takes a model is given the one that the store was made for.
class Store {
 public:
  // Whether the OS supplies the memory now, or as a caller fills it.
  enum class Pages { touch, leave };

  struct Setup {
    const Kernels &kernels;
    Team team;
    std::span<const Slice> slices;  // one for each tensor, or empty if all are held whole
    Pages pages;
    bool is_external;  // the caller keeps the arrays
  };

  // Of a model that has since gained or lost tensors or groups.
  struct Predecessor {
    const Model &model;
    const Store &store;
  };

  // What `old` also has goes on in the same memory.
  Store(const Model &model, const Settings &settings, const Setup &setup,
        const Predecessor *old = nullptr);

  [[nodiscard]] const Kernels &kernels() const { return *kernels_; }
  [[nodiscard]] std::span<const Tensor> tensors() const { return tensors_; }
  // As the caller holds them, where tensors() are slices. They have no state of their own.
  [[nodiscard]] std::span<const Tensor> whole_tensors() const {
    return whole_.empty() ? tensors_ : whole_;
  }
  [[nodiscard]] const StateRef &group_state(std::size_t group) const {
    return groups_[group].state;
  }
  [[nodiscard]] Layout layout(const Model &model, std::size_t tensor, Layout room = {}) const;

  // For whichever scheme is running; TensorPlan says how large it is.
  [[nodiscard]] std::span<std::byte> shared_scratch() const {
    return {scratch_.data(), scratch_bytes_};
  }
  [[nodiscard]] std::size_t state_bytes() const { return state_bytes_; }

  // A tensor with new state, and putting it in place of an old one.
  [[nodiscard]] Tensor new_tensor(const TensorSpec &spec, const Group &group, const Team &team);
  [[nodiscard]] Layout layout(const TensorSpec &spec, const Group &group) const {
    return layout_of(spec, group, extras_, {0, spec.size});
  }
  void replace_tensor(const Model &model, std::size_t index, Tensor tensor) noexcept;

  // Makes the shared scratch large enough for this many threads.
  void reserve_scratch(const Team &team);

  // Return state to that of a new handle.
  void reset(const Model &model) noexcept;
  void reset(const Model &model, std::size_t tensor) noexcept;
  // The average and the rule's copies of the weights are taken again at the tensor's next step.
  void forget_weights(const Model &model, std::size_t tensor) noexcept;

 private:
  // A tensor that is yet to be given memory.
  struct Unplaced {
    Tensor *tensor;
    const TensorSpec *spec;
    const Group *group;
  };

  void require_room_for(std::span<const Unplaced> tensors) const;
  void place(std::span<const Unplaced> tensors, const Team *touching) const;
  [[nodiscard]] Placement place(const Group &group) const;
  void reserve_scratch(const Tensor &tensor, const Team &team);
  void reset_tensor_alone(const Model &model, std::size_t tensor) noexcept;
  void reset_group(const Model &model, std::size_t group) noexcept;

  const Kernels *kernels_;
  Extras extras_;
  bool is_external_;
  std::vector<Tensor> tensors_;
  std::vector<Tensor> whole_;
  std::vector<Placement> groups_;
  Layout room_;  // so that a reset allocates nothing, and cannot fail half way
  Arena scratch_;
  std::size_t scratch_bytes_ = 0;
  std::size_t state_bytes_ = 0;
};

}  // namespace optstep
