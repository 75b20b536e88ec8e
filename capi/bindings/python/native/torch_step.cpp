#include "torch_step.hpp"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

namespace optstep::python {
namespace {

// Null if there is no such item, or no dict.
nb::handle item_of(nb::handle dict, nb::handle key) {
  return dict.is_valid() && PyDict_Check(dict.ptr()) ? PyDict_GetItem(dict.ptr(), key.ptr())
                                                     : nullptr;
}

// Finds keys that are nearly always asked for in the dict's own order, by first trying the item
// after the last one found. That matters most for a tensor, whose hash is a call into Python.
class OrderedFinder {
 public:
  explicit OrderedFinder(nb::handle dict) : dict_(dict) {}

  nb::handle find(nb::handle wanted) {
    PyObject *key = nullptr;
    PyObject *value = nullptr;
    Py_ssize_t next = position_;
    if (PyDict_Next(dict_.ptr(), &next, &key, &value) == 0 || key != wanted.ptr()) {
      return item_of(dict_, wanted);
    }
    position_ = next;
    return value;
  }

 private:
  nb::handle dict_;
  Py_ssize_t position_ = 0;
};

// By identity, since comparing tensors yields a tensor.
bool have_same_items(const nb::list &groups, const nb::list &known_groups) {
  if (groups.size() != known_groups.size()) return false;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const nb::object group = groups[g];
    const auto known = nb::cast<nb::dict>(known_groups[g]);
    if (nb::len(group) != known.size()) return false;
    for (const auto [key, value] : known) {
      if (!item_of(group, key).is(value)) return false;
    }
  }
  return true;
}

}  // namespace

Form::Form(nb::handle tensor, Describe describe) : class_(nb::borrow(tensor.type())) {
  DlTensor seen;
  if (describe(tensor.ptr(), &seen) != 0) throw nb::python_error();
  dtype_ = seen.dtype;
  device_ = seen.device.device_type;
  bytes_ = Memory(seen).bytes();
  for (int d = 0; d < seen.ndim; ++d) {
    dimensions_.insert(dimensions_.end(), {seen.shape[d], seen.strides[d]});
  }
}

bool Form::operator<(const Form &other) const {
  const auto key = [](const Form &form) {
    return std::make_tuple(form.class_.ptr(), form.dtype_.code, form.dtype_.bits, form.device_,
                           std::cref(form.dimensions_));
  };
  return key(*this) < key(other);
}

void *Form::address_of(nb::handle tensor, Describe describe) const {
  if (!tensor.is_valid() || !tensor.type().is(class_)) return nullptr;
  DlTensor seen;
  if (describe(tensor.ptr(), &seen) != 0) {
    PyErr_Clear();  // a sparse tensor, say, which Python knows what to do with
    return nullptr;
  }
  if (seen.dtype != dtype_ || seen.device.device_type != device_ || seen.data == nullptr ||
      2 * static_cast<std::size_t>(seen.ndim) != dimensions_.size()) {
    return nullptr;
  }
  for (std::size_t d = 0; 2 * d < dimensions_.size(); ++d) {
    if (seen.shape[d] != dimensions_[2 * d] || seen.strides[d] != dimensions_[2 * d + 1]) {
      return nullptr;
    }
  }
  return static_cast<std::byte *>(seen.data) + seen.byte_offset;
}

TorchStep::TorchStep(const std::vector<nb::list> &params, const Indices &indices, bool passes_idle)
    : passes_idle_(passes_idle) {
  for (const nb::list &group : params) {
    group_sizes_.push_back(group.size());
    for (const nb::handle param : group) slots_.push_back({param, indices.at(slots_.size())});
  }
  buffers_.entries.resize(std::ranges::count_if(indices, &Indices::value_type::has_value));
}

bool TorchStep::has_params(const nb::list &groups) const {
  if (groups.size() != group_sizes_.size()) return false;
  auto slot = slots_.begin();
  auto size = group_sizes_.begin();
  for (const nb::handle group : groups) {
    const nb::object params = group[params_key_];
    const nb::list list =
        nb::isinstance<nb::list>(params) ? nb::borrow<nb::list>(params) : nb::list(params);
    if (list.size() != *size++) return false;
    for (const nb::handle param : list) {
      if (!param.is(slot++->param)) return false;
    }
  }
  return true;
}

void TorchStep::learn(std::size_t position, const nb::dict &state) {
  Slot &slot = slots_.at(position);
  const Describe describe = describer_of(slot.param);
  if (describe == nullptr) return;
  const nb::object grad = nb::getattr(slot.param, grad_key_);
  Buffers sample(1);
  sample.set(0, slot.param, grad, nb::none(), false);
  const auto form_of = [&](nb::handle tensor) { return &*forms_.emplace(tensor, describe).first; };
  Known known{describe, form_of(slot.param), form_of(grad), sample.entries[0]};
  for (const auto [name, tensor] : state) {
    const Form *form = known.state.emplace_back(nb::borrow(name), form_of(tensor)).second;
    known.state_buffers.push_back({nullptr, form->bytes()});
  }
  slot.known = std::move(known);
}

bool TorchStep::fill(Slot &slot, nb::handle grad, nb::handle state, Buffers &buffers) {
  if (!slot.known || !slot.index || !state.is_valid()) return false;
  Known &known = *slot.known;
  opt_buffers entry = known.entry;
  entry.params = known.param->address_of(slot.param, known.describe);
  entry.grads = grad.is_none() ? nullptr : known.grad->address_of(grad, known.describe);
  if (entry.params == nullptr || (entry.grads == nullptr && !grad.is_none())) return false;
  if (grad.is_none()) entry.grad_count = 0;
  OrderedFinder finder(state);
  auto buffer = known.state_buffers.begin();
  for (const auto &[name, form] : known.state) {
    const nb::handle tensor = finder.find(name);
    buffer->data = form->address_of(tensor, known.describe);
    if (buffer++->data == nullptr) return false;
    buffers.borrowed.keep(nb::borrow(tensor));
  }
  entry.state = known.state_buffers.data();
  entry.state_count = known.state_buffers.size();
  buffers.entries.at(*slot.index) = entry;
  return true;
}

std::vector<std::size_t> TorchStep::gather(nb::handle state, Buffers &buffers, nb::list &moving) {
  std::vector<std::size_t> rest;
  OrderedFinder finder(state);
  for (std::size_t position = 0; position < slots_.size(); ++position) {
    Slot &slot = slots_[position];
    nb::object grad = nb::getattr(slot.param, grad_key_);
    const nb::handle own_state = finder.find(slot.param);
    if (grad.is_none() && !(passes_idle_ && own_state.is_valid())) continue;
    if (!fill(slot, grad, own_state, buffers)) {
      rest.push_back(position);
    } else if (!grad.is_none()) {
      moving.append(slot.param);
      buffers.borrowed.keep(std::move(grad));
    }
  }
  return rest;
}

std::optional<nb::list> TorchStep::try_step(Handle &handle, nb::handle groups,
                                            const nb::list &known_groups, nb::handle state) {
  static_cast<void>(handle.get());  // before `buffers_` is touched, which a step may be reading
  if (!nb::isinstance<nb::list>(groups)) return std::nullopt;
  const auto list = nb::borrow<nb::list>(groups);
  if (!have_same_items(list, known_groups) || !has_params(list)) return std::nullopt;

  const std::unique_ptr<Borrowed, void (*)(Borrowed *)> releaser(
      &buffers_.borrowed, [](Borrowed *borrowed) { borrowed->release(); });
  std::ranges::fill(buffers_.entries, opt_buffers{});
  nb::list moving;
  if (!gather(state, buffers_, moving).empty()) return std::nullopt;
  handle.call_without_gil(opt_step_tensors, buffers_.entries.data(), buffers_.entries.size(),
                          sizeof(opt_buffers));
  return moving;
}

}  // namespace optstep::python
