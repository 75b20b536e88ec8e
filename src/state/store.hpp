// The state of all of a handle's tensors: where it is, how it starts, and what it is called.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/model.hpp"
#include "platform/arena.hpp"
#include "state/tensor.hpp"
#include "step/peers.hpp"

namespace optstep {

struct NamedNumber {
  const char *name;
  std::size_t index;  // for number_at
  Range range;
};

struct NamedArray {
  const char *name;
  Array array;
  std::size_t count;
  Slot::Extent extent = Slot::Extent::element;
  bool nonnegative = false;
  std::uint64_t unfilled_bit = 0;  // for a copy of the weights, its bit in Progress::unfilled
  std::size_t whole_count = 0;     // `count` is less in a share, which begins at Storage::first
};

// A number of a tensor's progress, by NamedNumber::index.
template <class P>
auto &number_at(P &progress, std::size_t index) {
  if (index < 2) return index == 0 ? progress.step : progress.average_count;
  return progress.memory.at(index - 2);
}

// The rule's scope, or less where the tensor's rank leaves nothing to sum.
Scope scope_of(const TensorSpec &spec, Scope scope);

class Store {
 public:
  // Whether the OS supplies the memory now, or as a caller fills it.
  enum class Pages { touch, leave };

  // With `peers`, it holds the state of their shares() alone.
  Store(const Model &model, const Settings &settings, const Kernels &kernels, const Peers *peers,
        Pages pages);

  [[nodiscard]] std::span<const Tensor> tensors() const { return tensors_; }
  // As the caller holds them, where tensors() are shares. Their storage is not to be used.
  [[nodiscard]] std::span<const Tensor> whole_tensors() const {
    return whole_.empty() ? tensors_ : whole_;
  }
  [[nodiscard]] std::span<const Progress> progress() const { return progress_; }
  [[nodiscard]] std::span<Progress> progress() { return progress_; }
  [[nodiscard]] std::size_t chunks() const { return chunks_; }
  [[nodiscard]] std::size_t state_bytes() const { return state_bytes_; }

  // Room for the largest matrix that is orthogonalized, then the workspace for that.
  [[nodiscard]] void *matrix_scratch() const { return matrix_scratch_; }

  // A tensor's state by name, filled or not. The accumulated gradient is not among it.
  [[nodiscard]] std::vector<NamedNumber> numbers(std::size_t index, const Group &group) const;
  [[nodiscard]] std::vector<NamedArray> arrays(std::size_t index, const Group &group) const;

  void reset(std::size_t index, const Group &group) noexcept;
  // Copies of the weights are taken again at the tensor's next step.
  void forget_weights(std::size_t index, const Group &group) noexcept;

 private:
  class Placer;

  void place_arrays(Placer &placer, const Model &model, const Settings &settings);
  void start(std::size_t index, const Group &group) noexcept;

  const Kernels *kernels_;
  std::vector<Tensor> tensors_;
  std::vector<Tensor> whole_;
  std::vector<Progress> progress_;
  Arena arena_;
  void *matrix_scratch_ = nullptr;
  std::size_t chunks_ = 0;
  std::size_t state_bytes_ = 0;
};

}  // namespace optstep
