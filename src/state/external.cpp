#include "state/external.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "state/start.hpp"

namespace optstep {
namespace {

// A group without tensors has no entry to be lent in, so the store holds its state.
Layout lent_layout(const Group &group) { return group.size() == 0 ? Layout() : layout_of(group); }

std::size_t most_arrays(const Model &model) {
  std::size_t arrays = 0;
  for (const Group &group : model.groups())
    arrays += (group.size() + 1) * most_entries(group.rule());
  return arrays;
}

std::span<const StateBuffer> span_of(const StateBuffer *buffers, std::size_t count,
                                     const char *name) {
  if (buffers == nullptr && count != 0)
    fail(Status::argument, name, " is NULL, but its count is ", count);
  return {buffers, count};
}

}  // namespace

LentArrays::LentArrays(std::string owner, Layout layout, StateRef state)
    : numbers_(std::ranges::count_if(layout, &StateEntry::is_number)),
      state_(state),
      layout_(std::move(layout)),
      owner_(std::move(owner)) {
  buffers_.reserve(layout_.size());
}

bool LentArrays::attach_anew(std::span<const StateBuffer> buffers) {
  if (buffers.size() != layout_.size()) {
    fail(Status::argument, owner_, " has ", layout_.size(), " arrays of state, not ",
         buffers.size());
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const StateEntry &entry = layout_[i];
    const auto require = [&](bool holds, const auto &...problem) {
      if (!holds) fail(Status::argument, entry.name, " of ", owner_, problem...);
    };
    const auto [data, bytes] = buffers[i];
    const std::size_t alignment = std::max(size_of(entry.format), sizeof *Array().bases);
    require(bytes == entry.bytes(), " takes ", entry.bytes(), " bytes, not ", bytes);
    require(data != nullptr || bytes == 0, " is NULL");
    // Numbers are copied in and out, so any address serves them.
    require(
        entry.is_number() || bytes == 0 || reinterpret_cast<std::uintptr_t>(data) % alignment == 0,
        " must be aligned to ", alignment, " bytes");
  }
  buffers_.assign(buffers.begin(), buffers.end());
  for (std::size_t i = numbers_; i < buffers.size(); ++i) {
    state_.arrays[layout_[i].index] = layout_[i].array_at(buffers[i].data);
  }
  return true;
}

void LentArrays::read_numbers() const {
  for (std::size_t i = 0; i < numbers_; ++i) {
    const StateEntry &entry = layout_[i];
    double value = 0;
    std::memcpy(&value, buffers_[i].data, sizeof value);
    double &own = state_.numbers[entry.index];
    if (value == own) continue;
    if (!entry.admits(value)) {
      fail(Status::value, entry.name, " of ", owner_, " must be ",
           describe(entry.range, Precision::f64), ", not ", value, "; did opt_init_state fill it?");
    }
    own = value;
  }
}

void LentArrays::write_numbers() const noexcept {
  for (std::size_t i = 0; i < numbers_; ++i) {
    const double &own = state_.numbers[layout_[i].index];
    double theirs = 0;
    std::memcpy(&theirs, buffers_[i].data, sizeof theirs);
    // A call that only reads may be given memory that cannot be written.
    if (std::bit_cast<std::uint64_t>(theirs) != std::bit_cast<std::uint64_t>(own))
      std::memcpy(buffers_[i].data, &own, sizeof own);
  }
}

void Extents::add(const LentArrays &arrays) {
  for (std::size_t i = 0; i < arrays.buffers().size(); ++i) {
    const auto [data, bytes] = arrays.buffers()[i];
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    if (bytes != 0) extents_.push_back({begin, begin + bytes, &arrays, arrays.layout()[i].name});
  }
}

void Extents::check() {
  std::ranges::sort(extents_, {}, &Extent::begin);
  const auto first = std::ranges::adjacent_find(
      extents_, [](const Extent &a, const Extent &b) { return b.begin < a.end; });
  if (first == extents_.end()) return;
  fail(Status::argument, first->name, " of ", first->arrays->owner(), " overlaps ", first[1].name,
       " of ", first[1].arrays->owner());
}

void Extents::check_clear_of(const void *data, std::size_t bytes, const char *what) const {
  if (data == nullptr || bytes == 0) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  const auto next = std::ranges::upper_bound(extents_, begin, {}, &Extent::end);
  if (next == extents_.end() || next->begin >= begin + bytes) return;
  fail(Status::argument, next->name, " of ", next->arrays->owner(), " overlaps ", what);
}

ExternalState::ExternalState(const Model &model, const Store &store)
    : tensors_(model.tensors().size()), extents_(most_arrays(model)) {
  holders_.reserve(tensors_ + model.groups().size());
  for (std::size_t i = 0; i < tensors_; ++i) {
    holders_.push_back({.arrays = {concatenate("tensor ", Quoted{model.tensors()[i].name}),
                                   store.layout(model, i), store.tensors()[i].state()}});
  }
  for (const Group &group : model.groups()) {
    holders_.push_back({.arrays = {concatenate("group ", Quoted{group.name()}), lent_layout(group),
                                   store.group_state(holders_.size() - tensors_)}});
  }
  lent_.reserve(holders_.size());
  checked_.reserve(holders_.size());
}

void ExternalState::take(std::size_t holder, std::span<const StateBuffer> buffers) {
  if (buffers.empty()) return;
  Holder &held = holders_[holder];
  if (held.loan == loans_) {
    if (std::ranges::equal(buffers, held.arrays.buffers())) return;
    fail(Status::argument, "the entries of ", held.arrays.owner(), " differ in their group_state");
  }
  if (held.arrays.attach(buffers)) checked_.clear();
  held.loan = loans_;
  lent_.push_back(holder);
}

void ExternalState::take_flat(const Model &model, const Buffers &entry) {
  const auto take_in_turn = [&](std::size_t first, std::size_t last,
                                std::span<const StateBuffer> rest, const char *name) {
    std::size_t all = 0;
    for (std::size_t i = first; i < last; ++i) all += holders_[i].arrays.layout().size();
    if (rest.empty()) return;
    if (rest.size() != all)
      fail(Status::argument, "a single entry's ", name, " has ", all, " arrays, not ", rest.size());
    for (std::size_t i = first; i < last; ++i) {
      const std::size_t count = holders_[i].arrays.layout().size();
      take(i, rest.first(count));
      rest = rest.subspan(count);
    }
  };
  take_in_turn(0, tensors_, span_of(entry.state, entry.state_count, "state"), "state");
  take_in_turn(tensors_, tensors_ + model.groups().size(),
               span_of(entry.group_state, entry.group_state_count, "group_state"), "group_state");
}

void ExternalState::check_clear(Holder &holder, const Buffers &entry, Use use, bool is_new) const {
  const Buffers used = only(use, entry);
  Buffers &known = holder.checked;
  if (is_new || used.params != known.params || used.param_count != known.param_count) {
    extents_.check_clear_of(used.params, used.param_count * size_of(used.param_format),
                            "the parameters");
    known.params = used.params;
    known.param_count = used.param_count;
  }
  if (is_new || used.grads != known.grads || used.grad_count != known.grad_count) {
    extents_.check_clear_of(used.grads, used.grad_count * size_of(used.grad_format), "a gradient");
    known.grads = used.grads;
    known.grad_count = used.grad_count;
  }
}

void ExternalState::borrow(const Model &model, const BufferList &list, std::size_t tensor, Use use,
                           Contents contents) {
  if (is_borrowed_)
    fail(Status::sequence,
         "this call takes buffers of its own, so it cannot be made inside opt_with_state");
  const std::size_t first = tensor == kAllTensors ? 0 : tensor;
  ++loans_;
  lent_.clear();
  if (tensor == kAllTensors && list.count != 0 && list.count != tensors_) {
    check_is_flat(list, tensors_);
    take_flat(model, list[0]);
  } else {
    for (std::size_t i = 0; i < list.count; ++i) {
      const Buffers entry = list[i];
      take(first + i, span_of(entry.state, entry.state_count, "state"));
      if (entry.group_state_count == 0) continue;
      take(tensors_ + model.tensors()[first + i].group,
           span_of(entry.group_state, entry.group_state_count, "group_state"));
    }
  }

  const bool is_new = lent_ != checked_;
  if (is_new) {
    checked_.clear();
    extents_.clear();
    for (const std::size_t holder : lent_) extents_.add(holders_[holder].arrays);
    extents_.check();
  }
  for (std::size_t i = 0; i < list.count && !lent_.empty(); ++i)
    check_clear(holders_[first + i], list[i], use, is_new);
  if (is_new) checked_ = lent_;
  if (contents == Contents::state) {
    for (const std::size_t holder : lent_) holders_[holder].arrays.read_numbers();
  }
  is_borrowed_ = true;
}

void ExternalState::give_back() noexcept {
  if (!std::exchange(is_borrowed_, false)) return;
  for (const std::size_t holder : lent_) holders_[holder].arrays.write_numbers();
}

void ExternalState::initialize(const Kernels &kernels) const noexcept {
  for (const std::size_t holder : lent_) {
    const LentArrays &arrays = holders_[holder].arrays;
    clear(arrays.layout(), arrays.state());
    start(kernels, arrays.layout(), arrays.state());
  }
}

LentArrays ExternalState::successor(std::size_t tensor, Layout layout, StateRef state,
                                    const Buffers &entry) const {
  LentArrays arrays(holders_[tensor].arrays.owner(), std::move(layout), state);
  if (entry.state_count == 0)
    fail(Status::argument, "the handle has external_state, so after->state is needed");
  arrays.attach(span_of(entry.state, entry.state_count, "after->state"));
  Extents extents(0);
  extents.add(arrays);
  for (const std::size_t holder : lent_) extents.add(holders_[holder].arrays);
  extents.check();
  extents.check_clear_of(entry.params, entry.param_count * size_of(entry.param_format),
                         "the parameters");
  return arrays;
}

void ExternalState::replace(std::size_t tensor, LentArrays successor) noexcept {
  holders_[tensor].arrays = std::move(successor);
  checked_.clear();
  give_back();
}

void ExternalState::fail_absent(std::size_t holder) const {
  fail(Status::argument, "the handle has external_state, and was not given the state of ",
       holders_[holder].arrays.owner(),
       is_borrowed_ ? "" : "; make this call inside opt_with_state");
}

}  // namespace optstep
