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
  };

  Store(const Model &model, const Settings &settings, const Setup &setup);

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

  // Return state to that of a new handle.
  void reset(const Model &model) noexcept;
  void reset(const Model &model, std::size_t tensor) noexcept;
  // The average and the rule's copies of the weights are taken again at the tensor's next step.
  void forget_weights(const Model &model, std::size_t tensor) noexcept;

 private:
  void place_tensors(const Model &model, std::span<const std::size_t> tensors, const Setup &setup);
  void place_groups(const Model &model);
  void reset_tensor_alone(const Model &model, std::size_t tensor) noexcept;
  void reset_group(const Model &model, std::size_t group) noexcept;

  const Kernels *kernels_;
  Extras extras_;
  std::vector<Tensor> tensors_;
  std::vector<Tensor> whole_;
  std::vector<Placement> groups_;
  Layout room_;  // so that a reset allocates nothing, and cannot fail half way
  Arena scratch_;
  std::size_t scratch_bytes_ = 0;
  std::size_t state_bytes_ = 0;
};

}  // namespace optstep
