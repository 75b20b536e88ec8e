// The caller's memory, and checking it against the tensors that it is said to hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "model/model.hpp"
#include "state/tensor.hpp"

namespace optstep {

struct StateBuffer {
  void *data;
  std::size_t bytes;

  bool operator==(const StateBuffer &) const = default;
};

struct Buffers {
  static constexpr std::uint64_t kFullSizeGrads = 1;

  void *params = nullptr;
  std::size_t param_count = 0;
  const void *grads = nullptr;
  std::size_t grad_count = 0;
  Format param_format = Format::f32;
  Format grad_format = Format::f32;
  const std::int64_t *rows = nullptr;
  std::size_t row_count = 0;
  const StateBuffer *state = nullptr;
  std::size_t state_count = 0;
  const StateBuffer *group_state = nullptr;
  std::size_t group_state_count = 0;
  std::uint64_t flags = 0;
};

// Callers built against 1.0 pass structs that end here.
inline constexpr std::size_t kShortBuffersBytes = offsetof(Buffers, state);

// An array of structs that each begin as Buffers does. The fields that they lack are 0.
struct BufferList {
  const void *data = nullptr;
  std::size_t count = 0;
  std::size_t stride = sizeof(Buffers);

  Buffers operator[](std::size_t index) const {
    Buffers buffers;
    const std::byte *given = static_cast<const std::byte *>(data) + index * stride;
    if (stride >= sizeof buffers) {
      std::memcpy(&buffers, given, sizeof buffers);
    } else {
      std::memcpy(static_cast<void *>(&buffers), given, kShortBuffersBytes);
    }
    return buffers;
  }
};

// For a list that has no entry for each tensor.
void check_is_flat(BufferList list, std::size_t tensors);

// What a call reads of each entry, beside its state.
enum class Use { none, params, grads, both };

inline Buffers only(Use use, Buffers buffers) {
  if (use == Use::none || use == Use::grads) buffers.params = nullptr;
  if (use == Use::none || use == Use::params) {
    buffers.grads = nullptr;
    buffers.rows = nullptr;
    buffers.row_count = 0;
    buffers.flags = 0;
  }
  return buffers;
}

inline bool overlap(const void *a, std::size_t a_bytes, const void *b, std::size_t b_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return a_bytes != 0 && b_bytes != 0 && first < second + b_bytes && second < first + a_bytes;
}

class BufferChecker {
 public:
  BufferChecker(const Model &model, std::span<const Tensor> tensors, Use use)
      : model_(model), tensors_(tensors), use_(use) {}

  // One tensor's entry, checked. Its pointers may still be null.
  [[nodiscard]] Buffers checked(std::size_t index, const Buffers &given) const {
    const Buffers buffers = only(use_, given);
    const Tensor &tensor = tensors_[index];
    const bool params_fit =
        buffers.params == nullptr ||
        (buffers.param_count == tensor.size && buffers.param_format == tensor.param_format);
    const bool grads_fit = buffers.grads == nullptr || (buffers.grad_count == tensor.size &&
                                                        buffers.grad_format == tensor.grad_format);
    const bool state_fits =
        tensor.is_external || (buffers.state_count == 0 && buffers.group_state_count == 0);
    if (!state_fits || buffers.flags != 0 || !params_fit || !grads_fit || buffers.rows != nullptr ||
        buffers.row_count != 0) {
      check_closely(index, buffers);
    }
    return buffers;
  }

  // Calls visit(index, buffers) for every tensor, whether the list has an entry for each or one for
  // all. It may fail part of the way through.
  template <class Visit>
  void for_each(BufferList list, const Visit &visit) const {
    if (list.count == tensors_.size()) {
      for (std::size_t i = 0; i < list.count; ++i) visit(i, checked(i, list[i]));
      return;
    }
    Buffers rest = checked_flat(list);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::size_t size = rest.param_count = rest.grad_count = tensors_[i].size;
      visit(i, checked(i, rest));
      if (rest.params != nullptr) rest.params = Array{rest.params, rest.param_format}.at(size);
      if (rest.grads != nullptr) rest.grads = view_of(rest.grads, rest.grad_format).at(size);
    }
  }

  // Fails if a tensor with elements was given no parameters.
  void require_params(std::size_t index, const Buffers &buffers) const {
    if (buffers.params == nullptr && tensors_[index].size != 0) fail_no_params(index);
  }

 private:
  void check_closely(std::size_t index, const Buffers &buffers) const;
  [[nodiscard]] Buffers checked_flat(BufferList list) const;
  [[noreturn]] void fail_no_params(std::size_t index) const;

  const Model &model_;
  std::span<const Tensor> tensors_;
  Use use_;
};

}  // namespace optstep
