// optstep._native: opt.h in Python's types. _native.pyi lists what it holds.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <exception>

#include "arrays.hpp"
#include "handle.hpp"
#include "torch_abi.hpp"
#include "torch_step.hpp"
#include "tree_reader.hpp"

namespace optstep::python {
namespace {

using namespace nb::literals;
using std::size_t;
using std::uint64_t;
using Path = std::filesystem::path;
using Name = std::optional<std::string_view>;  // of a str's own bytes, which end in a null
using Options = std::map<std::string, double>;
// The fields of opt_tensor and of opt_segment.
using Tensor = std::tuple<std::string, std::string, std::vector<size_t>, opt_type, opt_type,
                          opt_layout, size_t>;
using Segment =
    std::tuple<std::string, uint64_t, double, double, double, double, uint64_t, uint64_t, uint64_t>;

constexpr size_t kEntry = sizeof(opt_buffers);

const char *c_name(const Name &name) { return name ? name->data() : nullptr; }

std::string utf8(const Path &path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::vector<opt_option> c_options(const Options &options) {
  std::vector<opt_option> list;
  for (const auto &[name, value] : options) list.push_back({name.c_str(), value});
  return list;
}

std::vector<opt_tensor> c_tensors(const std::vector<Tensor> &tensors) {
  std::vector<opt_tensor> list;
  list.reserve(tensors.size());
  for (const auto &[name, group, shape, param_type, grad_type, layout, max_rows] : tensors) {
    list.push_back({name.c_str(), group.c_str(), shape.data(), shape.size(), param_type, grad_type,
                    layout, max_rows});
  }
  return list;
}

void translate(const std::exception_ptr &thrown, void * /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure &failure) {
    const nb::bytes message(failure.what(), std::strlen(failure.what()));
    const nb::object error =
        nb::module_::import_("optstep._errors").attr("error_for")(failure.status, message);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

void bind_listing(nb::module_ &module) {
  module.def("version", opt_version);
  module.def("rules", [] {
    nb::dict rules;
    for (size_t i = 0; const opt_rule_info *rule = opt_rule_at(i); ++i) {
      rules[rule->name] = rule->help;
    }
    return rules;
  });
  module.def("options", [](const Name &rule) {
    nb::list options;
    for (size_t i = 0; const opt_option_info *option = opt_option_at(c_name(rule), i); ++i) {
      options.append(nb::make_tuple(option->name, option->help, option->accepted,
                                    option->default_value, option->flags));
    }
    return options;
  });
}

class Builder {
 public:
  Builder() {
    opt_builder *builder = nullptr;
    check(opt_builder_create, &builder);
    builder_.reset(builder);
  }

  void add_group(const char *name, const char *rule, const Options &options) {
    const auto list = c_options(options);
    check(opt_builder_add_group, builder_.get(), name, rule, list.data(), list.size());
  }
  void add_tensors(const std::vector<Tensor> &tensors) {
    for (const opt_tensor &tensor : c_tensors(tensors)) {
      check(opt_builder_add_tensor, builder_.get(), &tensor, sizeof tensor);
    }
  }
  void read_file(const Path &path) {
    check(opt_builder_read_file, builder_.get(), utf8(path).c_str());
  }
  void read_memory(nb::handle data) {
    Borrowed borrowed;
    const Memory memory = borrowed.add(data);
    check(opt_builder_read_memory, builder_.get(), memory.data, memory.bytes());
  }
  [[nodiscard]] std::vector<Tensor> tensors() const {
    std::vector<Tensor> tensors;
    for (opt_tensor tensor{};;) {
      check(opt_builder_tensor_at, builder_.get(), tensors.size(), &tensor, sizeof tensor);
      if (tensor.name == nullptr) return tensors;
      tensors.emplace_back(
          tensor.name, tensor.group, std::vector<size_t>(tensor.shape, tensor.shape + tensor.rank),
          tensor.param_type, tensor.grad_type, tensor.layout, tensor.max_sparse_rows);
    }
  }
  [[nodiscard]] Handle build(const Options &options) const {
    const auto list = c_options(options);
    opt_optimizer *optimizer = nullptr;
    check(opt_builder_build, builder_.get(), list.data(), list.size(), &optimizer);
    return Handle(optimizer);
  }

 private:
  std::unique_ptr<opt_builder, void (*)(opt_builder *)> builder_{nullptr, opt_builder_destroy};
};

void bind_options(nb::class_<Handle> &handle) {
  handle.def("isa", [](const Handle &self) { return opt_isa(self.get()); });
  handle.def("get", [](const Handle &self, const char *name, const Name &group) {
    double value = 0;
    self.call(opt_group_get, c_name(group), name, &value);
    return value;
  });
  handle.def("scheduled", [](const Handle &self, const char *name, const Name &group) {
    double value = 0;
    self.call(opt_get_scheduled, c_name(group), name, &value);
    return value;
  });
  handle.def("set", [](const Handle &self, const char *name, double value, const Name &group) {
    self.call(opt_group_set, c_name(group), name, value);
  });
  handle.def("set_step", [](const Handle &self, uint64_t step) { self.call(opt_set_step, step); });
  handle.def("set_schedule", [](const Handle &self, const char *name,
                                const std::vector<Segment> &segments, const Name &group,
                                std::int64_t start) {
    std::vector<opt_segment> list;
    list.reserve(segments.size());
    for (const auto &[curve, steps, from, to, power, factor, period, restarts, growth] : segments) {
      list.push_back({curve.c_str(), steps, from, to, power, factor, period, restarts, growth});
    }
    self.call(opt_set_schedule, c_name(group), name, list.data(), list.size(), sizeof(opt_segment),
              start);
  });
}

void bind_steps(nb::class_<Handle> &handle) {
  handle.def("step", [](Handle &self, const Buffers &buffers) {
    self.call_without_gil(opt_step_tensors, buffers.entries.data(), buffers.entries.size(), kEntry);
  });
  handle.def("accumulate", [](Handle &self, const Buffers &buffers, double weight) {
    self.call_without_gil(opt_accumulate, buffers.entries.data(), buffers.entries.size(), kEntry,
                          weight);
  });
  handle.def("measure", [](Handle &self, size_t tensor, const Buffers &buffers, size_t entry) {
    self.call_without_gil(opt_measure, tensor, &buffers.entries.at(entry), kEntry);
  });
  handle.def("update", [](Handle &self, size_t tensor, const Buffers &buffer) {
    self.call_without_gil(opt_update, tensor, &buffer.entries.at(0), kEntry);
  });
  handle.def("finish", [](Handle &self) { self.call_without_gil(opt_finish); });
  handle.def("discard", [](const Handle &self) { self.call(opt_discard); });
  handle.def("evaluate", [](Handle &self, size_t tensor, nb::handle weights) {
    Borrowed borrowed;
    const Memory memory = borrowed.add(weights);
    self.call_without_gil(opt_eval_tensor, tensor, memory.data, memory.data, memory.type(),
                          memory.count);
  });
}

// Calls `function` while the handle has the tensor's state.
void with_state(const Handle &handle, size_t tensor, const Buffers &buffer,
                const nb::callable &function) {
  struct Call {
    const nb::callable &function;
    std::exception_ptr thrown;
  } call{function, nullptr};
  const opt_callback run = [](opt_optimizer *, void *context, opt_error *) -> opt_status {
    auto &pending = *static_cast<Call *>(context);
    try {
      pending.function();
    } catch (...) {
      pending.thrown = std::current_exception();
    }
    return OPT_OK;
  };
  handle.call(opt_with_state, tensor, &buffer.entries.at(0), 1UZ, kEntry, run, &call);
  if (call.thrown) std::rethrow_exception(call.thrown);
}

void bind_state(nb::class_<Handle> &handle) {
  handle.def("list_state", [](const Handle &self, size_t tensor) {
    nb::dict counts;
    for (size_t index = 0;; ++index) {
      const char *name = nullptr;
      size_t count = 0;
      self.call(opt_state_at, tensor, index, &name, &count);
      if (name == nullptr) return counts;
      counts[name] = count;
    }
  });
  handle.def("read_state", [](Handle &self, size_t tensor, const char *name, nb::handle out) {
    Borrowed borrowed;
    const Memory memory = borrowed.add(out);
    self.call_without_gil(opt_read_state, tensor, name, memory.data, memory.type(), memory.count);
  });
  handle.def("write_state", [](Handle &self, size_t tensor, const char *name, nb::handle values) {
    Borrowed borrowed;
    const Memory memory = borrowed.add(values);
    self.call_without_gil(opt_write_state, tensor, name, memory.data, memory.type(), memory.count);
  });
  handle.def("reset", [](Handle &self) { self.call_without_gil(opt_reset); });
  handle.def("reset_tensor",
             [](Handle &self, size_t tensor) { self.call_without_gil(opt_reset_tensor, tensor); });
  handle.def("sync_params",
             [](const Handle &self, size_t tensor) { self.call(opt_sync_params, tensor); });
  handle.def("state_layout", [](const Handle &self, size_t tensor, opt_owner owner) {
    nb::list layout;
    for (opt_state_info info{};;) {
      self.call(opt_state_layout, tensor, owner, layout.size(), &info, sizeof info);
      if (info.name == nullptr) return layout;
      layout.append(nb::make_tuple(info.name, info.type, (info.flags & OPT_STATE_LIKE_PARAMS) != 0,
                                   std::vector<size_t>(info.shape, info.shape + info.rank)));
    }
  });
  handle.def("init_state", [](Handle &self, size_t tensor, const Buffers &buffer) {
    self.call_without_gil(opt_init_state, tensor, &buffer.entries.at(0), kEntry);
  });
  handle.def("with_state", with_state);
}

void bind_model_changes(nb::class_<Handle> &handle) {
  handle.def("add_group",
             [](const Handle &self, const char *name, const char *rule, const Options &options) {
               const auto list = c_options(options);
               self.call(opt_add_group, name, rule, list.data(), list.size());
             });
  handle.def("remove_group",
             [](const Handle &self, const char *name) { self.call(opt_remove_group, name); });
  handle.def("add_tensors", [](Handle &self, const std::vector<Tensor> &tensors) {
    const auto list = c_tensors(tensors);
    self.call_without_gil(opt_add_tensors, list.data(), list.size(), sizeof(opt_tensor));
  });
  handle.def("remove_tensors", [](Handle &self, const std::vector<size_t> &tensors) {
    self.call_without_gil(opt_remove_tensors, tensors.data(), tensors.size());
  });
  using Rows = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  handle.def("remap_rows", [](Handle &self, size_t tensor, const Rows &rows, const Buffers &after) {
    self.call_without_gil(opt_remap_rows, tensor, rows.data(), rows.size(), nullptr,
                          &after.entries.at(0), kEntry);
  });
}

void bind_checkpoints(nb::class_<Handle> &handle) {
  handle.def("set_note", [](const Handle &self, const char *key, const Name &value) {
    self.call(opt_set_note, key, c_name(value));
  });
  handle.def("note", [](const Handle &self, const char *key) {
    size_t length = 0;
    self.call(opt_get_note, key, nullptr, length, &length);
    std::string note(length, '\0');
    self.call(opt_get_note, key, note.data(), length, &length);
    note.pop_back();
    return note;
  });
  handle.def("save_file", [](Handle &self, const Path &path, const Buffers &buffers) {
    self.call_without_gil(opt_save_file, utf8(path).c_str(), buffers.entries.data(),
                          buffers.entries.size(), kEntry);
  });
  handle.def("save_memory", [](Handle &self, const Buffers &buffers) {
    size_t length = 0;
    const auto save = [&](void *out) {
      self.call_without_gil(opt_save_memory, out, length, &length, buffers.entries.data(),
                            buffers.entries.size(), kEntry);
    };
    save(nullptr);
    nb::bytes bytes(nullptr, length);
    save(const_cast<void *>(bytes.data()));
    return bytes;
  });
  handle.def(
      "load_file", [](Handle &self, const Path &path, std::uint32_t flags, const Buffers &buffers) {
        size_t loaded = 0;
        self.call_without_gil(opt_load_file, utf8(path).c_str(), flags, buffers.entries.data(),
                              buffers.entries.size(), kEntry, &loaded);
        return loaded;
      });
  handle.def("load_memory", [](Handle &self, nb::handle data, std::uint32_t flags,
                               const Buffers &buffers) {
    Borrowed borrowed;
    const Memory memory = borrowed.add(data);
    size_t loaded = 0;
    self.call_without_gil(opt_load_memory, memory.data, memory.bytes(), flags,
                          buffers.entries.data(), buffers.entries.size(), kEntry, &loaded);
    return loaded;
  });
}

void bind(nb::module_ &module) {
  nb::set_leak_warnings(false);  // an optimizer often lives until the interpreter ends
  nb::register_exception_translator(translate);
  bind_listing(module);

  nb::class_<Buffers>(module, "Buffers")
      .def(nb::init<size_t>())
      .def("set", &Buffers::set, "index"_a, "params"_a.none(), "grads"_a = nb::none(),
           "rows"_a = nb::none(), "full_size"_a = false)
      .def("set_state", &Buffers::set_state);

  nb::class_<Handle> handle(module, "Handle");
  bind_options(handle);
  bind_steps(handle);
  bind_state(handle);
  bind_model_changes(handle);
  bind_checkpoints(handle);

  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def("add_group", &Builder::add_group)
      .def("add_tensors", &Builder::add_tensors)
      .def("read_file", &Builder::read_file)
      .def("read_memory", &Builder::read_memory)
      .def("tensors", &Builder::tensors)
      .def("build", &Builder::build);

  nb::class_<TreeReader>(module, "TreeReader")
      .def(nb::init<nb::object>(), "numbers"_a.none())
      .def("add_tensor",
           [](TreeReader &self, const Tensor &tensor, nb::object param_dtype,
              nb::object grad_dtype) {
             const auto &[name, group, shape, param_type, grad_type, layout, max_rows] = tensor;
             self.add_tensor({{shape.begin(), shape.end()},
                              param_type,
                              grad_type,
                              layout,
                              std::move(param_dtype),
                              std::move(grad_dtype)});
           })
      .def("read", &TreeReader::read, "params"_a.none(), "grads"_a.none(), "buffers"_a);

  module.def("use_torch_abi", use_torch_abi);
  nb::class_<TorchStep>(module, "TorchStep")
      .def(nb::init<std::vector<nb::list>, TorchStep::Indices, bool, size_t>())
      .def("has_params", &TorchStep::has_params)
      .def("is_unchanged", &TorchStep::is_unchanged)
      .def("learn", &TorchStep::learn)
      .def("learn_group_state", &TorchStep::learn_group_state)
      .def("gather", &TorchStep::gather)
      .def("try_step", &TorchStep::try_step);
}

}  // namespace
}  // namespace optstep::python

NB_MODULE(_native, module) { optstep::python::bind(module); }
