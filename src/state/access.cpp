#include "state/access.hpp"

#include <algorithm>
#include <vector>

#include "base/chunk.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

struct Located {
  StateEntry entry;
  StateRef state;
};

std::vector<Located> all_state(const Model &model, const Store &store, std::size_t tensor) {
  model.check_tensor(tensor);
  std::vector<Located> all;
  for (const StateEntry &entry : store.layout(model, tensor)) {
    if (!entry.is_internal()) all.push_back({entry, store.tensors()[tensor].state()});
  }
  for (const StateEntry &entry : layout_of(model.group_of(tensor))) {
    all.push_back({entry, store.group_state(model.tensors()[tensor].group)});
  }
  return all;
}

Located find(const Model &model, const Store &store, std::size_t tensor, std::string_view name,
             const Array &values, std::size_t count) {
  std::vector<std::string_view> known;
  for (const Located &found : all_state(model, store, tensor)) {
    if (known.emplace_back(found.entry.name) != name) continue;
    if (values.format != Format::f32 && values.format != Format::f64) {
      fail(Status::argument, "state is read and written as f32 or f64, not ", values.format);
    }
    if (count != found.entry.count) {
      fail(Status::argument, name, " of tensor ", Quoted{model.tensors()[tensor].name}, " has ",
           found.entry.count, " elements, not ", count);
    }
    return found;
  }
  fail_unknown("state", name, known);
}

void check_values(const Kernels &kernels, const StateEntry &entry, const Array &values) {
  const double most = entry.format == Format::f64 ? kSaturated<double> : kSaturated<float>;
  const double least = entry.slot->nonnegative ? 0 : -most;
  ChunkBuffer<double> buffer;
  for_each_chunk(0, entry.count, [&](std::size_t begin, std::size_t count) {
    convert(kernels, {values.at(begin), values.format}, {buffer.data(), Format::f64}, 0, count);
    for (std::size_t i = 0; i < count; ++i) {
      if (const double value = buffer.data()[i]; !(value >= least && value <= most)) {
        fail(Status::value, entry.name, " must be finite",
             entry.slot->nonnegative ? " and not negative" : "",
             " in the type of its arithmetic, but element ", begin + i, " is ", value);
      }
    }
  });
}

}  // namespace

Layout list_state(const Model &model, const Store &store, std::size_t tensor) {
  const std::vector<Located> all = all_state(model, store, tensor);
  Layout listed;
  for (const bool numbers : {true, false}) {
    for (const auto &[entry, state] : all) {
      const bool holds_value = entry.is_number()
                                   ? entry.index != kAverageLag || state.numbers[kAverageLag] != 0
                                   : state.is_filled(entry);
      if (entry.is_number() == numbers && holds_value) listed.push_back(entry);
    }
  }
  return listed;
}

void read_state(const Model &model, const Store &store, std::size_t tensor, std::string_view name,
                const Array &out, std::size_t count) {
  const auto [entry, state] = find(model, store, tensor, name, out, count);
  if (!state.is_filled(entry)) {
    fail(Status::sequence, name, " of tensor ", Quoted{model.tensors()[tensor].name},
         " is a copy of the weights, and is empty until the tensor's next step");
  }
  convert(store.kernels(), state[entry], out, 0, count);
}

void write_state(const Model &model, Store &store, std::size_t tensor, std::string_view name,
                 const Array &values, std::size_t count) {
  const auto [entry, state] = find(model, store, tensor, name, values, count);
  if (entry.is_number()) {
    double value = 0;
    convert(store.kernels(), values, {&value, Format::f64}, 0, 1);
    check_range({.name = entry.name, .range = entry.range}, value, Precision::f64);
    state.numbers[entry.index] = flushed(value);
    return;
  }
  check_values(store.kernels(), entry, values);
  convert(store.kernels(), values, state[entry], 0, count);
  state.mark_filled(entry);
}

}  // namespace optstep
