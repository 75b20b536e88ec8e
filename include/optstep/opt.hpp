// optstep for C++17 and later: opt.h with ownership, ranges and exceptions.
//
//   optstep::Optimizer adam("adam", params.size(), {{"lr", 1e-2}});
//   adam.step(params, grads);
//
// Each function is the one of the same name in opt.h, which holds its contract. A failure throws
// optstep::Error and changes nothing. A step that succeeds allocates nothing.
#ifndef OPTSTEP_OPT_HPP
#define OPTSTEP_OPT_HPP

#include <optstep/opt.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

// NOLINTNEXTLINE(modernize-concat-nested-namespaces): C++17 cannot, with an inline one
namespace optstep {
// Keeps these symbols apart from the library's own in a static link.
inline namespace v1 {

// ---- Version and errors -------------------------------------------------------------------------

inline std::string_view version() noexcept { return opt_version(); }
inline std::string_view status_string(opt_status status) noexcept {
  return opt_status_string(status);
}

// what() names the cause.
class Error : public std::runtime_error {
 public:
  Error(opt_status status, const char *message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] opt_status status() const noexcept { return status_; }

 private:
  opt_status status_;
};

// ---- Arguments ----------------------------------------------------------------------------------
// CString, Span, List and Array are views that convert from what the caller has. They own nothing.

using Option = opt_option;
using Segment = opt_segment;
using Buffers = opt_buffers;
using StateBuffer = opt_state_buffer;

// The bits of 16-bit numbers, for callers with no such types of their own.
enum class BFloat16 : std::uint16_t {};
enum class Float16 : std::uint16_t {};

// The opt_type of an element. Specialize it to pass arrays of your own 16-bit type.
template <class T>
struct TypeOf {};
template <>
struct TypeOf<float> : std::integral_constant<opt_type, OPT_F32> {};
template <>
struct TypeOf<double> : std::integral_constant<opt_type, OPT_F64> {};
template <>
struct TypeOf<BFloat16> : std::integral_constant<opt_type, OPT_BF16> {};
template <>
struct TypeOf<Float16> : std::integral_constant<opt_type, OPT_F16> {};

namespace detail {

// On Windows a path is wide. C++20 changed the type that u8string returns.
inline std::string utf8(const std::filesystem::path &path) {
  const auto text = path.u8string();
  return {text.begin(), text.end()};
}

template <class Range>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>;

// From* may stand for To*: it adds const or drops the type, but is no derived class.
template <class From, class To>
using IfViewable =
    std::enable_if_t<std::is_convertible_v<From *, To *> &&
                     (std::is_void_v<To> ||
                      std::is_same_v<std::remove_const_t<From>, std::remove_const_t<To>>)>;

// To opt.h, NULL means "no gradient" or "dense". An empty vector must not say so by accident.
template <class T>
T *never_null(T *data, std::size_t size) noexcept {
  static std::max_align_t nothing;
  return data != nullptr || size != 0 ? data : reinterpret_cast<T *>(&nothing);
}

template <class Function, class... Args>
void call(Function function, Args... args) {
  opt_error error;
  const opt_status status = function(args..., &error);
  if (status != OPT_OK) throw Error(status, error.message);
}

// For functions of opt.h that take one length or type for two arrays.
inline void require(bool condition, const char *message) {
  if (!condition) throw Error(OPT_ERR_ARGUMENT, message);
}

struct Destroy {
  void operator()(opt_optimizer *opt) const noexcept { opt_destroy(opt); }
  void operator()(opt_builder *builder) const noexcept { opt_builder_destroy(builder); }
};

}  // namespace detail

// A C string or a std::string.
class CString {
 public:
  CString(const char *text) noexcept : text_(text) {}
  CString(const std::string &text) noexcept : text_(text.c_str()) {}
  [[nodiscard]] const char *get() const noexcept { return text_; }

 private:
  const char *text_;
};

// A contiguous range of T, or {pointer, size}.
template <class T>
class Span {
 public:
  Span() noexcept = default;
  Span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}
  template <class Range, class = detail::IfViewable<detail::ElementOf<Range>, T>>
  Span(Range &&range) : Span(std::data(range), static_cast<std::size_t>(std::size(range))) {}

  [[nodiscard]] T *data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  T *data_ = nullptr;
  std::size_t size_ = 0;
};

// A contiguous range of T, or a list in braces.
template <class T>
class List : public Span<const T> {
 public:
  using Span<const T>::Span;
  List(std::initializer_list<T> items) noexcept : Span<const T>(items.begin(), items.size()) {}
};

// A contiguous range of any type that has a TypeOf, {pointer, size}, or {pointer, size, type}.
template <class Void>
class BasicArray : public Span<Void> {
 public:
  BasicArray(Void *data, std::size_t size, opt_type type) noexcept
      : Span<Void>(detail::never_null(data, size), size), type_(type) {}
  template <class T, opt_type kType = TypeOf<std::remove_const_t<T>>::value,
            class = detail::IfViewable<T, Void>>
  BasicArray(T *data, std::size_t size) noexcept : BasicArray(data, size, kType) {}
  template <class Range, class T = detail::ElementOf<Range>,
            opt_type kType = TypeOf<std::remove_const_t<T>>::value,
            class = detail::IfViewable<T, Void>>
  BasicArray(Range &&range)
      : BasicArray(std::data(range), static_cast<std::size_t>(std::size(range)), kType) {}
  template <class Other, class = detail::IfViewable<Other, Void>>
  BasicArray(const BasicArray<Other> &other) noexcept
      : BasicArray(other.data(), other.size(), other.type()) {}

  [[nodiscard]] opt_type type() const noexcept { return type_; }

 private:
  opt_type type_;
};
using Array = BasicArray<void>;
using ConstArray = BasicArray<const void>;

// Without a gradient: for a tensor that stands still, a step after accumulate, or a checkpoint.
inline Buffers params_only(Array params) noexcept {
  Buffers entry{};
  entry.params = params.data();
  entry.param_count = params.size();
  entry.param_type = entry.grad_type = params.type();
  return entry;
}

// Without parameters: for measure and accumulate.
inline Buffers grads_only(ConstArray grads) noexcept {
  Buffers entry{};
  entry.grads = grads.data();
  entry.grad_count = grads.size();
  entry.param_type = entry.grad_type = grads.type();
  return entry;
}

// A tensor's parameters and gradient.
inline Buffers buffers(Array params, ConstArray grads) noexcept {
  Buffers entry = grads_only(grads);
  entry.params = params.data();
  entry.param_count = params.size();
  entry.param_type = params.type();
  return entry;
}

// With sparse rows. `grads` holds only these rows, unless `flags` is OPT_GRADS_FULL_SIZE.
inline Buffers buffers(Array params, ConstArray grads, Span<const std::int64_t> rows,
                       std::uint64_t flags = 0) noexcept {
  Buffers sparse = buffers(params, grads);
  sparse.rows = detail::never_null(rows.data(), rows.size());
  sparse.row_count = rows.size();
  sparse.flags = flags;
  return sparse;
}

// For a handle with external_state.
inline Buffers with_state(Buffers entry, Span<const StateBuffer> state,
                          Span<const StateBuffer> group_state = {}) noexcept {
  entry.state = state.data();
  entry.state_count = state.size();
  entry.group_state = group_state.data();
  entry.group_state_count = group_state.size();
  return entry;
}

// ---- Listing rules and options ------------------------------------------------------------------

inline std::vector<opt_rule_info> rules() {
  std::vector<opt_rule_info> list;
  while (const opt_rule_info *rule = opt_rule_at(list.size())) list.push_back(*rule);
  return list;
}

// Those of a group with this rule or, without a rule, those of the handle.
inline std::vector<opt_option_info> options(CString rule = nullptr) {
  std::vector<opt_option_info> list;
  while (const opt_option_info *option = opt_option_at(rule.get(), list.size())) {
    list.push_back(*option);
  }
  return list;
}

// ---- The optimizer ------------------------------------------------------------------------------

struct Tensor {
  std::string name{};
  std::vector<std::size_t> shape{};
  opt_type param_type = OPT_F32;
  opt_type grad_type = param_type;
  opt_layout layout = OPT_ROW_MAJOR;
  std::size_t max_sparse_rows = 0;
  std::string group{};  // empty for the one added last
};

namespace detail {

inline opt_tensor described(const Tensor &tensor, const char *group) noexcept {
  if (group == nullptr && !tensor.group.empty()) group = tensor.group.c_str();
  return {tensor.name.c_str(), group,
          tensor.shape.data(), tensor.shape.size(),
          tensor.param_type,   tensor.grad_type,
          tensor.layout,       tensor.max_sparse_rows};
}

}  // namespace detail

struct StateInfo {
  std::string_view name;
  std::size_t count;
};

// Move-only. A function that can fail throws OPT_ERR_ARGUMENT on one that was moved from.
// Wherever a `group` is taken, nullptr means every group that has the option.
class Optimizer {
 public:
  // For `n` floats under one rule. A Builder describes anything else.
  Optimizer(CString rule, std::size_t n, List<Option> options = {}) {
    opt_optimizer *created = nullptr;
    detail::call(opt_create, rule.get(), n, options.data(), options.size(), &created);
    opt_.reset(created);
  }

  // Takes ownership.
  explicit Optimizer(opt_optimizer *opt) noexcept : opt_(opt) {}

  [[nodiscard]] opt_optimizer *handle() noexcept { return opt_.get(); }
  [[nodiscard]] const opt_optimizer *handle() const noexcept { return opt_.get(); }
  [[nodiscard]] std::string_view isa() const noexcept { return opt_isa(handle()); }

  [[nodiscard]] std::size_t find_tensor(CString name) const {
    std::size_t tensor = 0;
    detail::call(opt_find_tensor, handle(), name.get(), &tensor);
    return tensor;
  }

  void set_parallel_for(opt_parallel_for run, void *context, std::size_t threads) {
    detail::call(opt_set_parallel_for, handle(), run, context, threads);
  }
  // For anything that is called as pool(tasks, task), and then calls task(index) for each index.
  // It must outlive its use by the handle, and not throw.
  template <class Pool>
  void set_parallel_for(Pool &pool, std::size_t threads) {
    const opt_parallel_for run = [](void *context, std::size_t tasks, opt_task task,
                                    void *data) noexcept {
      (*static_cast<Pool *>(context))(tasks,
                                      [task, data](std::size_t index) { task(data, index); });
    };
    set_parallel_for(run, const_cast<std::remove_const_t<Pool> *>(&pool), threads);
  }

  // Stepping

  void step(Span<float> params, Span<const float> grads) {
    detail::require(params.size() == grads.size(), "params and grads differ in length");
    detail::call(opt_step, handle(), params.data(), grads.data(), params.size());
  }
  void step_tensors(List<Buffers> tensors) {
    detail::call(opt_step_tensors, handle(), tensors.data(), tensors.size(), sizeof(Buffers));
  }
  void measure(std::size_t tensor, const Buffers &memory) {
    detail::call(opt_measure, handle(), tensor, &memory, sizeof(Buffers));
  }
  void update(std::size_t tensor, const Buffers &memory) {
    detail::call(opt_update, handle(), tensor, &memory, sizeof(Buffers));
  }
  void finish() { detail::call(opt_finish, handle()); }
  void accumulate(List<Buffers> tensors, double weight = 1) {
    detail::call(opt_accumulate, handle(), tensors.data(), tensors.size(), sizeof(Buffers), weight);
  }
  void discard() { detail::call(opt_discard, handle()); }

  void eval_params(Span<const float> params, Span<float> out) const {
    detail::require(params.size() == out.size(), "params and out differ in length");
    detail::call(opt_eval_params, handle(), params.data(), out.data(), out.size());
  }
  void eval_tensor(std::size_t tensor, ConstArray params, Array out) const {
    detail::require(params.size() == out.size() && params.type() == out.type(),
                    "params and out differ in length or type");
    detail::call(opt_eval_tensor, handle(), tensor, params.data(), out.data(), out.type(),
                 out.size());
  }

  // Options and schedules

  void set(CString name, double value) { detail::call(opt_set, handle(), name.get(), value); }
  [[nodiscard]] double get(CString name) const { return number(opt_get, name.get()); }
  void group_set(CString group, CString name, double value) {
    detail::call(opt_group_set, handle(), group.get(), name.get(), value);
  }
  [[nodiscard]] double group_get(CString group, CString name) const {
    return number(opt_group_get, group.get(), name.get());
  }
  void set_schedule(CString group, CString name, List<Segment> segments, std::int64_t start = 0) {
    detail::call(opt_set_schedule, handle(), group.get(), name.get(), segments.data(),
                 segments.size(), sizeof(Segment), start);
  }
  [[nodiscard]] double get_scheduled(CString group, CString name) const {
    return number(opt_get_scheduled, group.get(), name.get());
  }
  void set_step(std::uint64_t count) { detail::call(opt_set_step, handle(), count); }

  // State

  // All that opt_state_at lists.
  [[nodiscard]] std::vector<StateInfo> states(std::size_t tensor) const {
    std::vector<StateInfo> list;
    for (;;) {
      const char *name = nullptr;
      std::size_t count = 0;
      detail::call(opt_state_at, handle(), tensor, list.size(), &name, &count);
      if (name == nullptr) return list;
      list.push_back({name, count});
    }
  }
  void read_state(std::size_t tensor, CString name, Array out) const {
    detail::call(opt_read_state, handle(), tensor, name.get(), out.data(), out.type(), out.size());
  }
  void write_state(std::size_t tensor, CString name, ConstArray values) {
    detail::call(opt_write_state, handle(), tensor, name.get(), values.data(), values.type(),
                 values.size());
  }
  void reset() { detail::call(opt_reset, handle()); }
  void reset_tensor(std::size_t tensor) { detail::call(opt_reset_tensor, handle(), tensor); }
  void sync_params(std::size_t tensor = OPT_ALL_TENSORS) {
    detail::call(opt_sync_params, handle(), tensor);
  }

  // State in the caller's memory

  // All that opt_state_layout lists.
  [[nodiscard]] std::vector<opt_state_info> state_layout(std::size_t tensor,
                                                         opt_owner owner = OPT_OF_TENSOR) const {
    std::vector<opt_state_info> list;
    for (;;) {
      opt_state_info info{};
      detail::call(opt_state_layout, handle(), tensor, owner, list.size(), &info, sizeof(info));
      if (info.name == nullptr) return list;
      list.push_back(info);
    }
  }
  void init_state(std::size_t tensor, const Buffers &memory) const {
    detail::call(opt_init_state, handle(), tensor, &memory, sizeof(Buffers));
  }
  // Calls function() with the state lent, and rethrows what it throws.
  template <class Function>
  void with_state(std::size_t tensor, List<Buffers> memory, Function function) {
    std::exception_ptr thrown;
    auto guarded = [&]() noexcept {
      try {
        function();
      } catch (...) {
        thrown = std::current_exception();
      }
    };
    const opt_callback callback = [](opt_optimizer *, void *context, opt_error *) -> opt_status {
      (*static_cast<decltype(guarded) *>(context))();
      return OPT_OK;
    };
    detail::call(opt_with_state, handle(), tensor, memory.data(), memory.size(), sizeof(Buffers),
                 callback, &guarded);
    if (thrown) std::rethrow_exception(thrown);
  }

  // Changing the model

  void add_group(CString name, CString rule, List<Option> options = {}) {
    detail::call(opt_add_group, handle(), name.get(), rule.get(), options.data(), options.size());
  }
  void add_tensors(List<Tensor> tensors) {
    std::vector<opt_tensor> list;
    list.reserve(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i)
      list.push_back(detail::described(tensors.data()[i], nullptr));
    detail::call(opt_add_tensors, handle(), list.data(), list.size(), sizeof(opt_tensor));
  }
  void remove_tensors(const std::vector<std::size_t> &tensors) {
    detail::call(opt_remove_tensors, handle(), tensors.data(), tensors.size());
  }
  void remove_group(CString name) { detail::call(opt_remove_group, handle(), name.get()); }
  void remap_rows(std::size_t tensor, Span<const std::int64_t> sources, const Buffers &after = {},
                  const Buffers &before = {}) {
    detail::call(opt_remap_rows, handle(), tensor, sources.data(), sources.size(), &before, &after,
                 sizeof(Buffers));
  }

  // Checkpoints

  // A `value` of nullptr removes the note.
  void set_note(CString key, CString value) {
    detail::call(opt_set_note, handle(), key.get(), value.get());
  }
  [[nodiscard]] std::string get_note(CString key) const {
    std::size_t length = 0;
    detail::call(opt_get_note, handle(), key.get(), nullptr, std::size_t{0}, &length);
    std::string note(length - 1, '\0');
    detail::call(opt_get_note, handle(), key.get(), note.data(), length, &length);
    return note;
  }

  void save(const std::filesystem::path &path) const {
    detail::call(opt_save, handle(), detail::utf8(path).c_str());
  }
  void save_file(const std::filesystem::path &path, List<Buffers> params = {}) const {
    detail::call(opt_save_file, handle(), detail::utf8(path).c_str(), params.data(), params.size(),
                 sizeof(Buffers));
  }
  [[nodiscard]] std::vector<std::byte> save_memory(List<Buffers> params = {}) const {
    std::size_t length = 0;
    const auto save_to = [&](void *out) {
      detail::call(opt_save_memory, handle(), out, length, &length, params.data(), params.size(),
                   sizeof(Buffers));
    };
    save_to(nullptr);
    std::vector<std::byte> bytes(length);
    save_to(bytes.data());
    return bytes;
  }

  void load(const std::filesystem::path &path) {
    detail::call(opt_load, handle(), detail::utf8(path).c_str());
  }
  // These two return the number of tensors taken.
  std::size_t load_file(const std::filesystem::path &path, List<Buffers> params = {},
                        std::uint32_t flags = 0) {
    std::size_t loaded = 0;
    detail::call(opt_load_file, handle(), detail::utf8(path).c_str(), flags, params.data(),
                 params.size(), sizeof(Buffers), &loaded);
    return loaded;
  }
  std::size_t load_memory(Span<const std::byte> bytes, List<Buffers> params = {},
                          std::uint32_t flags = 0) {
    std::size_t loaded = 0;
    detail::call(opt_load_memory, handle(), bytes.data(), bytes.size(), flags, params.data(),
                 params.size(), sizeof(Buffers), &loaded);
    return loaded;
  }

 private:
  template <class Function, class... Args>
  [[nodiscard]] double number(Function function, Args... args) const {
    double value = 0;
    detail::call(function, handle(), args..., &value);
    return value;
  }

  std::unique_ptr<opt_optimizer, detail::Destroy> opt_;
};

// ---- Describing a model -------------------------------------------------------------------------

//   auto opt = optstep::Builder()
//                  .add_group("weights", "adamw").add_tensor({"w", {10, 784}})
//                  .add_group("biases", "adamw", {{"weight_decay", 0}}).add_tensor({"b", {10}})
//                  .build({{"clip_norm", 1}});
//   opt.step_tensors({optstep::buffers(w, dw), optstep::buffers(b, db)});
class Builder {
 public:
  Builder() {
    opt_builder *created = nullptr;
    detail::call(opt_builder_create, &created);
    builder_.reset(created);
  }

  [[nodiscard]] const opt_builder *handle() const noexcept { return builder_.get(); }

  Builder &add_group(CString name, CString rule, List<Option> options = {}) {
    detail::call(opt_builder_add_group, builder_.get(), name.get(), rule.get(), options.data(),
                 options.size());
    return *this;
  }

  // Without a `group`, to the one added last.
  Builder &add_tensor(const Tensor &tensor, CString group = nullptr) {
    const opt_tensor described = detail::described(tensor, group.get());
    detail::call(opt_builder_add_tensor, builder_.get(), &described, sizeof(described));
    return *this;
  }

  // These two add what a checkpoint describes.
  Builder &read_file(const std::filesystem::path &path) {
    detail::call(opt_builder_read_file, builder_.get(), detail::utf8(path).c_str());
    return *this;
  }
  Builder &read_memory(Span<const std::byte> bytes) {
    detail::call(opt_builder_read_memory, builder_.get(), bytes.data(), bytes.size());
    return *this;
  }

  // All that opt_builder_tensor_at lists.
  [[nodiscard]] std::vector<Tensor> tensors() const {
    std::vector<Tensor> list;
    for (;;) {
      opt_tensor t{};
      detail::call(opt_builder_tensor_at, handle(), list.size(), &t, sizeof(t));
      if (t.name == nullptr) return list;
      list.push_back({t.name,
                      {t.shape, t.shape + t.rank},
                      t.param_type,
                      t.grad_type,
                      t.layout,
                      t.max_sparse_rows,
                      t.group});
    }
  }

  [[nodiscard]] Optimizer build(List<Option> options = {}) const {
    opt_optimizer *built = nullptr;
    detail::call(opt_builder_build, handle(), options.data(), options.size(), &built);
    return Optimizer(built);
  }

 private:
  std::unique_ptr<opt_builder, detail::Destroy> builder_;
};

}  // namespace v1
}  // namespace optstep

#endif  // OPTSTEP_OPT_HPP
