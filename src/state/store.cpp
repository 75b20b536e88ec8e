#include "state/store.hpp"

#include <algorithm>
#include <utility>

#include "base/hash.hpp"
#include "platform/compiler.hpp"
#include "state/start.hpp"

namespace optstep {
namespace {

Tensor describe(const TensorSpec &spec, const Group &group, const Kernels &kernels,
                bool is_external) {
  Formats formats{spec.param_format, spec.grad_format, static_cast<int>(group["state_bits"]),
                  spec.has_master(group)};
  const Kernels::Select select = kernels.select[group.rule().index];
  Tensor tensor{.size = spec.size,
                .group = static_cast<std::uint32_t>(spec.group),
                .param_format = spec.param_format,
                .grad_format = spec.grad_format,
                .is_external = is_external,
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

// A tensor of this size gets an allocation of its own, which is freed if the tensor goes.
constexpr std::size_t kOwnArenaElements = 1UZ << 20U;

// The accumulated gradient is the stepper's, and outlives a tensor's reset.
void restart(const Kernels &kernels, const Layout &layout, const StateRef &state) noexcept {
  for (const StateEntry &entry : layout) {
    if (!entry.is_internal()) clear(entry, state);
  }
  start(kernels, layout, state);
}

std::size_t scratch_bytes_of(const Tensor &tensor, const Team &team) {
  if (tensor.size == 0) return 0;
  return size_sum(tensor.plan.shared_scratch,
                  size_product(tensor.plan.thread_scratch, team.size()));
}

}  // namespace

Store::Store(const Model &model, const Settings &settings, const Setup &setup,
             const Predecessor *old)
    : kernels_(&setup.kernels), extras_(settings), is_external_(setup.is_external) {
  const Team *touching = setup.pages == Pages::touch ? &setup.team : nullptr;
  std::vector<Unplaced> small;
  std::vector<Unplaced> large;
  std::vector<std::size_t> kept(model.groups().size());
  tensors_.reserve(model.tensors().size());
  for (const TensorSpec &spec : model.tensors()) {
    if (old != nullptr && old->model.has_tensor(spec.name)) {
      tensors_.emplace_back(old->store.tensors_[old->model.find_tensor(spec.name)]).group =
          spec.group;
      ++kept[spec.group];
      continue;
    }
    const Group &group = model.groups()[spec.group];
    const Unplaced added{&tensors_.emplace_back(describe(spec, group, *kernels_, is_external_)),
                         &spec, &group};
    if (!setup.slices.empty()) {
      whole_.push_back(*added.tensor);
      narrow_to(setup.slices[whole_.size() - 1], *added.tensor);
    }
    (added.tensor->size < kOwnArenaElements || is_external_ ? small : large).push_back(added);
  }
  if (large.size() > 1) require_room_for(large);
  for (const Unplaced &unplaced : large) place({&unplaced, 1}, touching);
  place(small, touching);

  for (const Group &group : model.groups()) {
    const std::size_t stayed = kept[groups_.size()];
    const std::size_t was = stayed == 0 ? 0 : old->model.find_group(group.name());
    const bool goes_on =
        stayed != 0 && (!group.rule().has_history ||
                        (stayed == group.size() && stayed == old->model.groups()[was].size()));
    groups_.push_back(goes_on ? old->store.groups_[was] : place(group));
    state_bytes_ += groups_.back().state_bytes;
    room_.reserve(most_entries(group.rule()));
  }
  for (const Tensor &tensor : tensors_) state_bytes_ += tensor.memory.state_bytes;
  reserve_scratch(setup.team);
  if (touching != nullptr) scratch_.touch(setup.team);
}

// The OS may grant each allocation, though it would refuse their sum and cannot supply it.
void Store::require_room_for(std::span<const Unplaced> tensors) const {
  std::size_t bytes = 0;
  for (const Unplaced &unplaced : tensors) {
    for (const StateEntry &entry :
         layout_of(*unplaced.spec, *unplaced.group, extras_, {0, unplaced.tensor->size})) {
      bytes = size_sum(bytes, entry.bytes());
    }
  }
  const Arena trial(bytes);
}

void Store::place(std::span<const Unplaced> tensors, const Team *touching) const {
  if (tensors.empty()) return;
  Placer placer;
  Layout entries;
  const auto place_one = [&](const Unplaced &unplaced) {
    const Tensor &tensor = *unplaced.tensor;
    entries = layout_of(*unplaced.spec, *unplaced.group, extras_,
                        {tensor.storage.first, tensor.size}, std::move(entries));
    return placer.place(unplaced.group->rule(), entries, is_external_,
                        Sums().size() * tensor.chunks(),
                        tensor.size == 0 ? 0 : tensor.plan.own_scratch);
  };
  for (const Unplaced &unplaced : tensors) place_one(unplaced);
  const Arena &arena = placer.allocate();
  if (touching != nullptr) arena.touch(*touching);

  for (const Unplaced &unplaced : tensors) {
    Tensor &tensor = *unplaced.tensor;
    tensor.memory = place_one(unplaced);
    tensor.storage.arrays = tensor.state().arrays;
    for (const StateEntry &entry : entries) {
      if (entry.is_number() || entry.index < kFirstSlot || !entry.slot->is_streamed()) continue;
      tensor.storage.present |= std::uint64_t{1} << (entry.index - kFirstSlot);
    }
    start(*kernels_, entries, tensor.state());
  }
}

Placement Store::place(const Group &group) const {
  const Layout entries = layout_of(group);
  const bool external = is_external_ && group.size() != 0;
  Placer placer;
  placer.place(group.rule(), entries, external, 0, 0);
  placer.allocate();
  Placement placed = placer.place(group.rule(), entries, external, 0, 0);
  start(*kernels_, entries, placed.state);
  return placed;
}

Tensor Store::new_tensor(const TensorSpec &spec, const Group &group, const Team &team) {
  Tensor tensor = describe(spec, group, *kernels_, is_external_);
  const Unplaced unplaced{&tensor, &spec, &group};
  place({&unplaced, 1}, nullptr);
  reserve_scratch(tensor, team);
  return tensor;
}

void Store::replace_tensor(const Model &model, std::size_t index, Tensor tensor) noexcept {
  state_bytes_ = state_bytes_ - tensors_[index].memory.state_bytes + tensor.memory.state_bytes;
  tensors_[index] = std::move(tensor);
  if (model.group_of(index).rule().has_history) reset_group(model, tensors_[index].group);
}

void Store::reserve_scratch(const Team &team) {
  reserve_scratch(
      *std::ranges::max_element(
          tensors_, {}, [&](const Tensor &tensor) { return scratch_bytes_of(tensor, team); }),
      team);
}

void Store::reserve_scratch(const Tensor &tensor, const Team &team) {
  const std::size_t bytes = scratch_bytes_of(tensor, team);
  if (bytes <= scratch_bytes_) return;
  scratch_ = Arena(bytes);
  scratch_bytes_ = bytes;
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

// NOLINTBEGIN(bugprone-exception-escape): these layouts were made once already, so they fit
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
// NOLINTEND(bugprone-exception-escape)

}  // namespace optstep
