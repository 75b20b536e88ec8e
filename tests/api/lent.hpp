// A Training whose state is in the test's own memory.
#pragma once

#include <functional>
#include <map>

#include "api/training.hpp"

namespace optstep::test {

// The arrays of one tensor or group. Each is an allocation of its exact size, so that a sanitizer
// sees any access past its end.
struct StateArrays {
  StateArrays() = default;
  StateArrays(const opt_optimizer *opt, size_t tensor, opt_owner owner) {
    for (;;) {
      opt_state_info info;
      call(opt_state_layout, opt, tensor, owner, layout.size(), &info, sizeof info).or_throw();
      if (info.name == nullptr) return;
      layout.push_back(info);
      memory.emplace_back(info.bytes, std::byte{0xA5});
    }
  }

  std::vector<opt_state_buffer> &buffers() {
    list.clear();
    for (std::vector<std::byte> &array : memory) list.push_back({array.data(), array.size()});
    return list;
  }

  std::vector<opt_state_info> layout;
  std::vector<std::vector<std::byte>> memory;
  std::vector<opt_state_buffer> list;
};

// The lists stay where they are until the arrays are replaced.
inline void lend(StateArrays &of_tensor, StateArrays &of_group, opt_buffers &entry) {
  entry.state = of_tensor.buffers().data();
  entry.state_count = of_tensor.list.size();
  entry.group_state = of_group.buffers().data();
  entry.group_state_count = of_group.list.size();
}

inline Model with_external_state(Model model) {
  model.options.push_back({"external_state", 1});
  return model;
}

struct Lent : Training {
  explicit Lent(const Model &description) : Training(with_external_state(description)) {
    lay_out();
  }

  void lay_out() {
    states.clear();
    groups.clear();
    group_of.clear();
    for (const Group &group : model.groups) {
      if (group.tensors.empty()) continue;
      groups.emplace_back(raw(), states.size(), OPT_OF_GROUP);
      for (size_t i = 0; i < group.tensors.size(); ++i) {
        states.emplace_back(raw(), states.size(), OPT_OF_TENSOR);
        group_of.push_back(groups.size() - 1);
      }
    }
    const std::vector<opt_buffers> list = entries();
    for (size_t i = 0; i < list.size(); ++i)
      call(opt_init_state, raw(), i, &list[i], kBuffersSize).or_throw();
  }

  std::vector<opt_buffers> with_state(std::vector<opt_buffers> list) {
    for (size_t i = 0; i < list.size(); ++i) lend(states[i], groups[group_of[i]], list[i]);
    return list;
  }
  std::vector<opt_buffers> entries() { return with_state(buffers()); }

  Outcome step() { return handle.step(entries()); }
  void train(int steps) {
    for (; steps > 0; --steps) {
      draw(static_cast<uint64_t>(handle.get("step")));
      step().or_throw();
    }
  }

  Outcome lending(std::function<void()> body) {
    const opt_callback callback = [](opt_optimizer *, void *context, opt_error *) -> opt_status {
      (*static_cast<std::function<void()> *>(context))();
      return OPT_OK;
    };
    const std::vector<opt_buffers> list = entries();
    return call(opt_with_state, raw(), OPT_ALL_TENSORS, list.data(), list.size(), kBuffersSize,
                callback, &body);
  }
  State progress() {
    State all;
    lending([&] { all = Training::progress(); }).or_throw();
    return all;
  }

  std::vector<StateArrays> states;
  std::vector<StateArrays> groups;
  std::vector<size_t> group_of;
};

inline std::vector<uint8_t> save(const Handle &handle,
                                 const std::vector<opt_buffers> &entries = {}) {
  std::vector<uint8_t> bytes;
  for (int pass = 0; pass < 2; ++pass) {
    size_t length = 0;
    call(opt_save_memory, handle.raw(), bytes.data(), bytes.size(), &length, entries.data(),
         entries.size(), kBuffersSize)
        .or_throw();
    bytes.resize(length);
  }
  return bytes;
}

inline Outcome load(const Handle &handle, const std::vector<uint8_t> &bytes,
                    const std::vector<opt_buffers> &entries = {}, uint32_t flags = 0) {
  return call(opt_load_memory, handle.raw(), bytes.data(), bytes.size(), flags, entries.data(),
              entries.size(), kBuffersSize, nullptr);
}

}  // namespace optstep::test
