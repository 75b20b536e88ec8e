#include "checkpoint/staging.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>

#include "checkpoint/fields.hpp"
#include "checkpoint/rebuild.hpp"
#include "checkpoint/snapshot.hpp"

namespace optstep::checkpoint {
namespace {

// Between arrays of one format.
void copy(const Team &team, const Array &from, const Array &to, std::size_t size) noexcept {
  if (size == 0) return;
  team.share_chunks(size, [&](std::size_t begin, std::size_t count) {
    std::memcpy(to.at(begin), from.at(begin), count * size_of(from.format));
  });
  if (from.bases != nullptr) std::memcpy(to.bases, from.bases, bases_bytes(size));
}

Optimizer with_new_state(const Optimizer &handle) {
  Optimizer optimizer(handle.model(), handle.settings(), handle.kernels(), handle.peers());
  optimizer.counters() = handle.counters();
  optimizer.accumulator() = handle.accumulator();
  optimizer.notes() = handle.notes();
  return optimizer;
}

const double *find_number(const Numbers &numbers, std::string_view name) {
  const auto found = std::ranges::find(numbers, name, &Numbers::value_type::first);
  return found == numbers.end() ? nullptr : &found->second;
}

// Gives one tensor of a new optimizer the state in a record, of a file or of the old optimizer.
class Adoption {
 public:
  Adoption(Optimizer &staged, std::size_t index, const Manifest &manifest,
           const TensorRecord &record)
      : staged_(staged),
        index_(index),
        manifest_(manifest),
        record_(record),
        progress_(staged.store().progress()[index]) {
    // An average of the other kind is not carried on.
    const double *swa = find_number(manifest.options, "swa");
    takes_average_ = staged.settings().averages() &&
                     (swa != nullptr && *swa != 0) == (staged.settings()["swa"] != 0);
  }

  // Sets the numbers, and calls fill(share) for each of the record's arrays that is wanted.
  template <class Fill>
  void run(bool takes_gradient, const Fill &fill) {
    const Tensor &tensor = staged_.store().tensors()[index_];
    take_numbers();
    std::vector<NamedArray> unmet = staged_.store().arrays(index_, staged_.group_of(index_));
    for (std::size_t i = record_.first_array; i < record_.end_array; ++i) {
      const ArrayRecord &array = manifest_.arrays[i];
      const auto wanted = std::ranges::find(unmet, array.name, &NamedArray::name);
      if (array.name == kAccumulated) {
        if (takes_gradient) fill(Share{i, take_gradient(array), tensor.storage.first, tensor.size});
      } else if (wanted == unmet.end()) {
        check_dispensable(array);
      } else if (array.name != "average" || takes_average_) {
        check_count(array, wanted->whole_count);
        progress_.unfilled &= ~wanted->unfilled_bit;
        fill(Share{i, wanted->array, tensor.storage.first, wanted->count});
        unmet.erase(wanted);
      }
    }
    for (const NamedArray &array : unmet) check_can_start_anew(array);
  }

 private:
  void take_numbers() {
    const std::vector<NamedNumber> known =
        staged_.store().numbers(index_, staged_.group_of(index_));
    for (const auto &[name, value] : record_.numbers) {
      if (name != "average_count" && std::ranges::count(known, name, &NamedNumber::name) == 0) {
        fail_newer("state", name);
      }
    }
    for (const auto &[name, place, range] : known) {
      const double *value = find_number(record_.numbers, name);
      if (std::string_view(name) == "average_count" && (value == nullptr || !takes_average_))
        continue;
      if (value == nullptr) fail_damaged("tensor ", Quoted{record_.name}, " lacks its ", name);
      // A run that diverges can take an unbounded sum to Inf or NaN, and is still its own state.
      const bool has_diverged = range.max == DBL_MAX && !std::isfinite(*value);
      if (!has_diverged && !accepts(range, *value, Precision::f64)) {
        fail_damaged(name, " of tensor ", Quoted{record_.name}, " must be ",
                     describe(range, Precision::f64), ", not ", *value);
      }
      number_at(progress_, place) = *value;
    }
  }

  Array take_gradient(const ArrayRecord &array) {
    if (!staged_.accumulator().is_pending()) fail_damaged("its accumulated gradient has no weight");
    check_count(array, staged_.model().tensors()[index_].size);
    staged_.accumulator().touched[index_] = true;
    return staged_.store().tensors()[index_].accumulated;
  }

  void check_count(const ArrayRecord &array, std::size_t count) const {
    if (array.count == count) return;
    fail_damaged(array.name, " of tensor ", Quoted{record_.name}, " has ", array.count,
                 " elements, not ", count);
  }

  // Null for the engine's own arrays.
  [[nodiscard]] const Slot *slot_named(std::string_view name) const {
    const std::span<const Slot> slots = staged_.group_of(index_).rule().slots;
    const auto found = std::ranges::find(slots, name, &Slot::name);
    return found == slots.end() ? nullptr : &*found;
  }

  void check_dispensable(const ArrayRecord &array) const {
    if (array.name == kParams || array.name == "average" || array.name == "master") return;
    const Slot *slot = slot_named(array.name);
    if (slot == nullptr) fail_newer("state", array.name);
    if (progress_.step != 0) fail_slot(*slot, " would lose its ");
  }

  // Momentum can build up from rest. The other optional slots belong to another formula.
  void check_can_start_anew(const NamedArray &array) const {
    const Slot *slot = slot_named(array.name);
    if (slot == nullptr || slot->copies_weights || progress_.step == 0) return;
    if (slot->with != nullptr && std::string_view(slot->with) == "momentum") return;
    fail_slot(*slot, " would lack its ");
  }

  [[noreturn]] void fail_slot(const Slot &slot, std::string_view problem) const {
    const char *option = slot.with != nullptr ? slot.with : slot.without;
    if (option == nullptr) fail_damaged("tensor ", Quoted{record_.name}, problem, slot.name);
    fail(Status::mismatch, "tensor ", Quoted{record_.name}, problem, slot.name,
         ", because the checkpoint and the handle differ in ", option);
  }

  Optimizer &staged_;
  std::size_t index_;
  const Manifest &manifest_;
  const TensorRecord &record_;
  Progress &progress_;
  bool takes_average_ = false;
};

}  // namespace

Staging::Staging(const Optimizer &handle, const Manifest &manifest, LoadMode mode,
                 std::span<void *const> params)
    : match_(match(handle.model(), manifest, mode)),
      staged_(mode.is_state_only ? with_new_state(handle)
                                 : rebuild(handle, manifest, match_.groups)) {
  shares_.reserve(manifest.arrays.size());
  for (const ArrayRecord &array : manifest.arrays)
    shares_.push_back({shares_.size(), {}, 0, array.count});
  for (std::size_t i = 0; i < match_.tensors.size(); ++i) {
    if (match_.tensors[i] == nullptr) continue;
    Adoption(staged_, i, manifest, *match_.tensors[i])
        .run(!mode.is_state_only, [&](const Share &share) { shares_[share.array] = share; });
  }
  if (!params.empty()) stage_params(manifest, params);
  keep_own(handle, mode.is_state_only);
}

void Staging::keep_own(const Optimizer &handle, bool keeps_gradient) {
  for (std::size_t i = 0; keeps_gradient && i < match_.tensors.size(); ++i) {
    if (!handle.accumulator().has(i)) continue;
    const Tensor &tensor = handle.store().tensors()[i];
    copy(handle.team(), tensor.accumulated, staged_.store().tensors()[i].accumulated, tensor.size);
  }

  if (std::ranges::count(match_.tensors, nullptr) == 0) return;
  const Snapshot own = take_snapshot(handle, {});
  for (std::size_t i = 0; i < match_.tensors.size(); ++i) {
    if (match_.tensors[i] != nullptr) continue;
    Adoption(staged_, i, own.manifest, own.manifest.tensors[i]).run(false, [&](const Share &share) {
      copy(handle.team(), own.shares[share.array].memory, share.memory, share.count);
    });
  }
}

void Staging::stage_params(const Manifest &manifest, std::span<void *const> params) {
  const BufferChecker checker(staged_.model(), staged_.store().whole_tensors(), Use::params);
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < params.size(); ++i) {
    const TensorRecord *record = match_.tensors[i];
    if (record == nullptr) continue;
    checker.require_params(i, {.params = params[i]});
    const TensorSpec &spec = staged_.model().tensors()[i];
    std::size_t found = record->first_array;
    while (found < record->end_array && manifest.arrays[found].name != kParams) ++found;
    if (found == record->end_array) {
      fail(Status::mismatch, "the checkpoint was saved without the parameters of tensor ",
           Quoted{spec.name});
    }
    const ArrayRecord &array = manifest.arrays[found];
    if (array.count != spec.size)
      fail_damaged("tensor ", Quoted{spec.name}, " has the wrong number of parameters");
    if (array.format != spec.param_format) {
      fail(Status::mismatch, "tensor ", Quoted{spec.name}, " has ", array.format,
           " parameters in the checkpoint but ", spec.param_format, " in the handle");
    }
    const Tensor &tensor = staged_.store().tensors()[i];
    shares_[found] = {found, {nullptr, array.format}, tensor.storage.first, tensor.size};
    params_.push_back({found, Array{params[i], array.format}.at(tensor.storage.first)});
    bytes += round_up(tensor.size * size_of(array.format), Arena::kAlignment);
  }

  params_memory_ = Arena(bytes);
  std::byte *next = params_memory_.data();
  for (const StagedParams &staged : params_) {
    Share &share = shares_[staged.array];
    share.memory.data = next;
    next += round_up(share.count * size_of(share.memory.format), Arena::kAlignment);
  }
}

std::size_t Staging::commit(Optimizer &handle) noexcept {
  for (const StagedParams &staged : params_) {
    const Share &share = shares_[staged.array];
    copy(handle.team(), share.memory, {staged.destination, share.memory.format}, share.count);
  }
  handle = std::move(staged_);
  return match_.tensors.size() - std::ranges::count(match_.tensors, nullptr);
}

}  // namespace optstep::checkpoint
