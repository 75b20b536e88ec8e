#include "checkpoint/staging.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/adoption.hpp"
#include "checkpoint/rebuild.hpp"
#include "state/convert.hpp"

namespace optstep::checkpoint {
namespace {

// An array's source is its place in the manifest.
std::vector<OldEntry> entries_of(const Manifest &manifest, const StateRecord &record) {
  std::vector<OldEntry> old;
  for (const auto &[name, value] : record.numbers) old.push_back({name, true, value});
  for (std::size_t i = record.first_array; i < record.end_array; ++i) {
    const std::string &name = manifest.arrays[i].name;
    if (name != kParamsName && name != kAccumulatedName) old.push_back({.name = name, .source = i});
  }
  return old;
}

std::optional<std::size_t> find_array(const Manifest &manifest, const StateRecord &record,
                                      std::string_view name) {
  for (std::size_t i = record.first_array; i < record.end_array; ++i) {
    if (manifest.arrays[i].name == name) return i;
  }
  return std::nullopt;
}

// An average of the other kind is not carried on.
bool keeps_average(const Settings &settings, double old_swa) {
  return settings.averages() && settings["swa"] == old_swa;
}

// Between states in memory.
Mapping copying(const Team &team, const Layout &old_layout, StateRef from, StateRef to) {
  return [team, &old_layout, from, to](const OldEntry &old, const StateEntry &entry) {
    if (old_layout[old.source].count != entry.count) {
      fail(Status::mismatch, "the checkpoint's options change the size of ", entry.name,
           " in a tensor that it does not hold");
    }
    copy(team, from[old_layout[old.source]], to[entry], entry.count);
  };
}

void keep_tensor(const Optimizer &handle, const Model &model, const Store &store,
                 std::size_t tensor, bool with_average) {
  const Layout layout = handle.store().layout(handle.model(), tensor);
  const StateRef &state = handle.store().tensors()[tensor].state();
  adopt_tensor(model, store, tensor, old_entries(layout, state), with_average,
               copying(handle.team(), layout, state, store.tensors()[tensor].state()));
}

void keep_accumulated(const Optimizer &handle, const Store &store) {
  for (std::size_t i = 0; i < store.tensors().size(); ++i) {
    if (!handle.progress().accumulator.has(i)) continue;
    const Tensor &tensor = handle.store().tensors()[i];
    copy(handle.team(), tensor.state().arrays[kAccumulated],
         store.tensors()[i].state().arrays[kAccumulated], tensor.size);
  }
}

void take_accumulated_rows(const TensorRecord &record, const TensorSpec &spec, std::size_t index,
                           Accumulator &accumulator) {
  if (spec.max_sparse_rows == 0) {
    spec.require(!record.accumulated_rows, Status::mismatch,
                 "its accumulated gradient is of sparse rows, but its max_sparse_rows is 0");
    return;
  }
  const std::size_t height = spec.plan.matrices.rows;
  RowSet &rows = accumulator.tables.try_emplace(index, height).first->second.rows;
  for (std::size_t i = 0; i < (record.accumulated_rows ? record.accumulated_rows->size() : height);
       ++i) {
    const std::size_t row = record.accumulated_rows ? (*record.accumulated_rows)[i] : i;
    if (row >= height) fail_damaged("tensor ", Quoted{spec.name}, " has no row ", row);
    rows.insert(row);
  }
}

}  // namespace

Staging::Staging(const Optimizer &handle, const Manifest &manifest, LoadMode mode,
                 std::span<void *const> params)
    : manifest_(manifest), match_(match(handle.model(), manifest, mode)) {
  const bool keeps_run = mode.is_state_only;
  const Settings settings =
      keeps_run ? handle.settings() : restored_settings(handle.settings(), manifest);
  Model model =
      keeps_run ? handle.model() : restored_model(handle.model(), settings, match_.groups);
  Progress progress = keeps_run ? handle.progress() : manifest.progress;
  const bool keeps_batch = keeps_run || mode.is_handle_only;
  if (keeps_batch) progress.accumulator = handle.progress().accumulator;
  if (progress.accumulator.is_pending() && settings["accumulate"] == 0) {
    fail(Status::mismatch, "the checkpoint holds an accumulated gradient, which needs a handle ",
         "created with accumulate 1");
  }

  Store::Setup setup = handle.runtime().store_setup(settings, Store::Pages::leave);
  Store store(model, settings, setup);
  const bool is_external = std::exchange(setup.is_external, false);
  slices_.reserve(manifest.arrays.size());
  for (const ArrayRecord &array : manifest.arrays)
    slices_.push_back({slices_.size(), {}, 0, array.count});

  if (!is_external || !mode.is_handle_only) {
    const Store &filled = is_external ? for_caller_.emplace(model, settings, setup) : store;
    take_state(handle, model, settings, filled);
    if (!keeps_batch) take_accumulated(model, filled, progress.accumulator);
    if (is_external)
      deliver_state(handle, model, filled, keeps_batch ? nullptr : &progress.accumulator);
  }
  if (keeps_batch && !is_external) keep_accumulated(handle, store);
  if (!params.empty()) stage_params(model, store, params);
  staged_.emplace(handle.runtime(), std::move(model), settings, std::move(store),
                  std::move(progress), keeps_run ? handle.notes() : manifest.notes);
}

// A caller that keeps the state also keeps what the load does not take.
void Staging::take_state(const Optimizer &handle, const Model &model, const Settings &settings,
                         const Store &store) {
  const double saved_swa = find_number(manifest_.options, "swa").value_or(0);
  for (std::size_t i = 0; i < match_.tensors.size(); ++i) {
    if (takes(i)) {
      take_tensor(model, store, i, keeps_average(settings, saved_swa));
    } else if (!for_caller_) {
      keep_tensor(handle, model, store, i, keeps_average(settings, handle.settings()["swa"]));
    }
  }
  take_groups(handle, model, store);
}

void Staging::deliver_state(const Optimizer &handle, const Model &model, const Store &store,
                            const Accumulator *accumulated) {
  const auto deliver = [&](const Layout &layout, const StateRef &from, const Layout &lent,
                           const StateRef &to, Quoted owner, bool with_accumulated) {
    const auto same = [](const StateEntry &a, const StateEntry &b) {
      return a.index == b.index && a.slot == b.slot && a.count == b.count;
    };
    if (!std::ranges::equal(layout, lent, same)) {
      fail(Status::mismatch, "the checkpoint's options give ", owner,
           " other state; load with OPT_LOAD_HANDLE_ONLY, lay the state out again, and then load");
    }
    for (const StateEntry &entry : layout) {
      if (entry.is_number() || entry.index != kAccumulated || with_accumulated)
        deliveries_.push_back({from[entry].data, to[entry].data, entry.bytes()});
    }
  };
  const Store &lent = handle.store();
  for (std::size_t i = 0; i < match_.tensors.size(); ++i) {
    if (!takes(i)) continue;
    handle.require_state(i);
    deliver(store.layout(model, i), store.tensors()[i].state(), lent.layout(handle.model(), i),
            lent.tensors()[i].state(), {model.tensors()[i].name},
            accumulated != nullptr && accumulated->has(i));
  }
  for (std::size_t i = 0; i < takes_group_.size(); ++i) {
    if (!takes_group_[i]) continue;
    deliver(layout_of(model.groups()[i]), store.group_state(i),
            layout_of(handle.model().groups()[i]), lent.group_state(i), {model.groups()[i].name()},
            false);
  }
}

void Staging::direct(std::size_t array, const Array &memory, Slice slice, std::size_t whole_count) {
  const ArrayRecord &record = manifest_.arrays[array];
  if (record.count != whole_count) {
    fail_damaged(record.in_words(), " has ", record.count, " elements, not ", whole_count);
  }
  slices_[array] = {array, memory, slice.first, slice.count};
}

void Staging::take_tensor(const Model &model, const Store &store, std::size_t tensor,
                          bool keeps_average) {
  const Tensor &held = store.tensors()[tensor];
  adopt_tensor(model, store, tensor, entries_of(manifest_, match_.tensors[tensor]->state),
               keeps_average, [&](const OldEntry &old, const StateEntry &entry) {
                 direct(old.source, held.state()[entry], {held.storage.first, entry.count},
                        entry.whole_count);
               });
}

// A group takes the state of the saved group that its first loaded tensor was in.
void Staging::take_groups(const Optimizer &handle, const Model &model, const Store &store) {
  struct Origin {
    const GroupRecord *record = nullptr;
    std::size_t tensors = 0;  // that come from it
  };
  std::vector<Origin> origins(model.groups().size());
  for (std::size_t i = 0; i < match_.tensors.size(); ++i) {
    if (!takes(i)) continue;
    Origin &origin = origins[model.tensors()[i].group];
    const GroupRecord *record = &manifest_.groups[match_.tensors[i]->group];
    if (origin.record == nullptr) origin.record = record;
    if (origin.record == record) ++origin.tensors;
  }

  for (std::size_t i = 0; i < origins.size(); ++i) {
    const auto [record, tensors] = origins[i];
    const Group &group = model.groups()[i];
    const StateRef &state = store.group_state(i);
    takes_group_.push_back(record != nullptr);
    if (record == nullptr) {
      if (for_caller_) continue;
      const Layout layout = layout_of(handle.model().groups()[i]);
      const StateRef &own = handle.store().group_state(i);
      adopt_group(model, store, i, old_entries(layout, own),
                  copying(handle.team(), layout, own, state));
    } else if (!group.rule().has_history || (tensors == group.size() && tensors == record->size)) {
      adopt_group(model, store, i, entries_of(manifest_, record->state),
                  [&](const OldEntry &old, const StateEntry &entry) {
                    direct(old.source, state[entry], {0, entry.count}, entry.count);
                  });
    }
  }
}

void Staging::take_accumulated(const Model &model, const Store &store, Accumulator &accumulator) {
  accumulator.touched.resize(match_.tensors.size());
  for (std::size_t i = 0; i < match_.tensors.size(); ++i) {
    const auto array =
        takes(i) ? find_array(manifest_, match_.tensors[i]->state, kAccumulatedName) : std::nullopt;
    if (!array) continue;
    if (!accumulator.is_pending()) fail_damaged("its accumulated gradient has no weight");
    const Tensor &tensor = store.tensors()[i];
    direct(*array, tensor.state().arrays[kAccumulated], {tensor.storage.first, tensor.size},
           model.tensors()[i].size);
    accumulator.touched[i] = true;
    take_accumulated_rows(*match_.tensors[i], model.tensors()[i], i, accumulator);
  }
}

void Staging::stage_params(const Model &model, const Store &store, std::span<void *const> params) {
  const BufferChecker checker(model, store.whole_tensors(), Use::params);
  std::vector<std::pair<std::size_t, void *>> staged;  // each array, and where it goes
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < params.size(); ++i) {
    if (!takes(i)) continue;
    checker.require_params(i, {.params = params[i]});
    const TensorSpec &spec = model.tensors()[i];
    const auto array = find_array(manifest_, match_.tensors[i]->state, kParamsName);
    if (!array) {
      fail(Status::mismatch, "the checkpoint was saved without the parameters of tensor ",
           Quoted{spec.name});
    }
    const Format format = manifest_.arrays[*array].format;
    const Tensor &tensor = store.tensors()[i];
    direct(*array, {nullptr, format}, {tensor.storage.first, tensor.size}, spec.size);
    if (format != spec.param_format) {
      fail(Status::mismatch, "tensor ", Quoted{spec.name}, " has ", format,
           " parameters in the checkpoint but ", spec.param_format, " in the handle");
    }
    staged.emplace_back(*array, Array{params[i], format}.at(tensor.storage.first));
    bytes += round_up(tensor.size * size_of(format), Arena::kAlignment);
  }

  params_memory_ = Arena(bytes);
  std::byte *next = params_memory_.data();
  for (const auto &[array, destination] : staged) {
    ArraySlice &slice = slices_[array];
    slice.memory.data = next;
    deliveries_.push_back({next, destination, slice.count * size_of(slice.memory.format)});
    next += round_up(deliveries_.back().bytes, Arena::kAlignment);
  }
}

std::size_t Staging::commit(Optimizer &handle) noexcept {
  for (const auto &[from, to, bytes] : deliveries_) {
    copy(handle.team(), view_of(from, Format::unsigned8), {to, Format::unsigned8}, bytes);
  }
  Loan::end(handle);
  handle = std::move(*staged_);
  return match_.tensors.size() - std::ranges::count(match_.tensors, nullptr);
}

}  // namespace optstep::checkpoint
