#include "state/store.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/hash.hpp"
#include "platform/compiler.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

Tensor describe(const TensorSpec &spec, const Group &group, const Kernels &kernels) {
  Formats formats{spec.param_format, spec.grad_format, static_cast<int>(group["state_bits"]),
                  spec.has_master(group)};
  const Kernels::Select select = kernels.select[group.rule().index];
  Tensor tensor{.size = spec.size,
                .group = static_cast<std::uint32_t>(spec.group),
                .param_format = spec.param_format,
                .grad_format = spec.grad_format,
                .storage = {.param_format = spec.param_format,
                            .name_hash = XXH64(spec.name.data(), spec.name.size(), 0)},
                .kernels = select(formats),
                .plan = spec.plan};
  formats.grad = tensor.arithmetic();
  tensor.own_gradient_kernels = select(formats);
  return tensor;
}

// A slice's gradient is a mean over the ranks, in the type of the arithmetic.
void narrow_to(const Slice &slice, Tensor &tensor) {
  tensor.size = slice.count;
  tensor.storage.first = slice.first;
  tensor.grad_format = tensor.arithmetic();
  tensor.kernels = tensor.own_gradient_kernels;
}

std::size_t array_bytes(const Layout &layout) {
  std::size_t bytes = 0;
  for (const StateEntry &entry : layout) {
    if (entry.is_number()) continue;
    bytes += entry.count * size_of(entry.format);
    if (size_of(entry.format) == 1) bytes += bases_bytes(entry.count);
  }
  return bytes;
}

// From zeroed memory.
void start(const Kernels &kernels, const Layout &layout, const StateRef &state) noexcept {
  for (const StateEntry &entry : layout) {
    if (entry.is_number()) {
      state.numbers[entry.index] = entry.initial;
    } else if (entry.initial != 0) {
      fill(kernels, state[entry], 0, entry.count, entry.initial);
    }
  }
}

void restart(const Kernels &kernels, const Layout &layout, const StateRef &state) noexcept {
  for (const StateEntry &entry : layout) {
    if (!entry.is_internal() && entry.count != 0) std::memset(state[entry].data, 0, entry.bytes());
  }
  start(kernels, layout, state);
}

}  // namespace

Store::Store(const Model &model, const Settings &settings, const Setup &setup)
    : kernels_(&setup.kernels), extras_(settings) {
  tensors_.reserve(model.tensors().size());
  for (const TensorSpec &spec : model.tensors()) {
    Tensor tensor = describe(spec, model.groups()[spec.group], setup.kernels);
    if (!setup.slices.empty()) {
      whole_.push_back(tensor);
      narrow_to(setup.slices[tensors_.size()], tensor);
    }
    if (tensor.size != 0) {
      const std::size_t of_threads = size_product(spec.plan.thread_scratch, setup.team.size());
      scratch_bytes_ = std::max(scratch_bytes_, size_sum(spec.plan.shared_scratch, of_threads));
    }
    tensors_.push_back(tensor);
  }
  std::vector<std::size_t> all(tensors_.size());
  std::iota(all.begin(), all.end(), 0);
  place_tensors(model, all, setup);
  place_groups(model);
  scratch_ = Arena(scratch_bytes_);
  if (setup.pages == Pages::touch) scratch_.touch(setup.team);
}

void Store::place_tensors(const Model &model, std::span<const std::size_t> tensors,
                          const Setup &setup) {
  Placer placer;
  const auto place = [&](std::size_t index, const Layout &entries) {
    const Tensor &tensor = tensors_[index];
    return placer.place(model.group_of(index).rule(), entries, Sums().size() * tensor.chunks(),
                        tensor.size == 0 ? 0 : tensor.plan.own_scratch);
  };
  for (const std::size_t index : tensors) place(index, layout(model, index));
  const Arena &arena = placer.allocate();
  if (setup.pages == Pages::touch) arena.touch(setup.team);

  for (const std::size_t index : tensors) {
    const Layout entries = layout(model, index);
    Tensor &tensor = tensors_[index];
    tensor.memory = place(index, entries);
    tensor.storage.arrays = tensor.state().arrays;
    for (const StateEntry &entry : entries) {
      if (entry.is_number() || entry.index < kFirstSlot || !entry.slot->is_streamed()) continue;
      tensor.storage.present |= std::uint64_t{1} << (entry.index - kFirstSlot);
    }
    start(*kernels_, entries, tensor.state());
    state_bytes_ += array_bytes(entries);
  }
}

void Store::place_groups(const Model &model) {
  Placer placer;
  for (const Group &group : model.groups()) placer.place(group.rule(), layout_of(group), 0, 0);
  placer.allocate();
  for (const Group &group : model.groups()) {
    room_.reserve(most_entries(group.rule()));
    const Layout entries = layout_of(group);
    start(*kernels_, entries,
          groups_.emplace_back(placer.place(group.rule(), entries, 0, 0)).state);
    state_bytes_ += array_bytes(entries);
  }
}

Layout Store::layout(const Model &model, std::size_t tensor, Layout room) const {
  return layout_of(model.tensors()[tensor], model.group_of(tensor), extras_,
                   {tensors_[tensor].storage.first, tensors_[tensor].size}, std::move(room));
}

void Store::reset(const Model &model) noexcept {
  for (std::size_t i = 0; i < tensors_.size(); ++i) reset_tensor_alone(model, i);
  for (std::size_t i = 0; i < groups_.size(); ++i) reset_group(model, i);
}

void Store::reset(const Model &model, std::size_t tensor) noexcept {
  const std::size_t group = tensors_[tensor].group;
  reset_tensor_alone(model, tensor);
  if (model.groups()[group].rule().has_history || model.groups()[group].size() == 1)
    reset_group(model, group);
}

void Store::forget_weights(const Model &model, std::size_t tensor) noexcept {
  const StateRef &state = tensors_[tensor].state();
  room_ = layout(model, tensor, std::move(room_));
  for (const StateEntry &entry : room_) {
    // Master weights follow an edited element by themselves.
    if (entry.index != kMaster) state.set_unfilled(state.unfilled() | entry.unfilled_bit());
  }
  state.numbers[kAverageCount] = state.numbers[kAverageLag] = 0;
  if (model.group_of(tensor).rule().has_history) reset_group(model, tensors_[tensor].group);
}

void Store::reset_tensor_alone(const Model &model, std::size_t tensor) noexcept {
  room_ = layout(model, tensor, std::move(room_));
  restart(*kernels_, room_, tensors_[tensor].state());
}

void Store::reset_group(const Model &model, std::size_t group) noexcept {
  room_ = layout_of(model.groups()[group], std::move(room_));
  restart(*kernels_, room_, groups_[group].state);
}

}  // namespace optstep
