#include "torch_step.hpp"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "torch_abi.hpp"

namespace optstep::python {
namespace {

// By identity, since comparing tensors yields a tensor.
bool have_same_items(const nb::list &groups, const nb::list &known_groups) {
  if (groups.size() != known_groups.size()) return false;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const nb::object group = groups[g];
    const auto known = nb::cast<nb::dict>(known_groups[g]);
    if (nb::len(group) != known.size()) return false;
    OrderedFinder finder(group);
    for (const auto [key, value] : known) {
      if (!finder.find(key).is(value)) return false;
    }
  }
  return true;
}

// Gives the entry a sparse gradient, if that is plain rows of the entry's type.
bool fill_rows(opt_buffers &entry, nb::handle grad, std::size_t max_rows, Borrowed &borrowed) {
  if (!nb::cast<bool>(grad.attr("is_sparse"))) return false;
  const nb::object values = grad.attr("_values")();
  const nb::object rows = grad.attr("_indices")();
  for (const nb::object &tensor : {values, rows}) {
    if (!nb::cast<bool>(tensor.attr("is_contiguous")())) return false;
  }
  const Memory gradient = borrowed.add(values);
  const Memory indices = borrowed.add(rows);
  entry.grads = gradient.data;
  entry.grad_count = gradient.count;
  entry.rows = static_cast<const std::int64_t *>(indices.data);
  entry.row_count = indices.count;
  return nb::cast<int>(grad.attr("sparse_dim")()) == 1 && indices.count <= max_rows &&
         gradient.type() == entry.grad_type;
}

}  // namespace

Form::Form(nb::handle tensor, Describe describe) : class_(nb::borrow(tensor.type())) {
  DlTensor seen;
  if (describe(tensor.ptr(), &seen) != 0) throw nb::python_error();
  dtype_ = seen.dtype;
  device_ = seen.device.device_type;
  bytes_ = Borrowed().add(tensor).bytes();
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

TorchStep::TorchStep(const std::vector<nb::list> &params, const Indices &indices, bool passes_idle,
                     std::size_t stateful_groups)
    : passes_idle_(passes_idle), stateful_groups_(stateful_groups) {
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

bool TorchStep::is_unchanged(nb::handle groups, const nb::list &known_groups) const {
  if (!nb::isinstance<nb::list>(groups)) return false;
  const auto list = nb::borrow<nb::list>(groups);
  return have_same_items(list, known_groups) && has_params(list);
}

const Form *TorchStep::form_of(nb::handle tensor, Describe describe) {
  return &*forms_.emplace(tensor, describe).first;
}

void TorchStep::add_state(Known &known, const nb::dict &state) {
  for (const auto [name, tensor] : state) {
    const Form *form = form_of(tensor, known.describe);
    known.state.emplace_back(nb::borrow(name), form);
    known.state_buffers.push_back({nullptr, form->bytes()});
  }
}

void TorchStep::learn(std::size_t position, const nb::dict &state, std::size_t max_rows) {
  Slot &slot = slots_.at(position);
  const Describe describe = torch_describer(slot.param);
  if (describe == nullptr) return;
  const nb::object grad = nb::getattr(slot.param, grad_key_);
  Buffers sample(1);
  sample.set(0, slot.param, max_rows == 0 ? grad : grad.attr("_values")(), nb::none(), false);
  Known known{describe, form_of(slot.param, describe),
              max_rows == 0 ? form_of(grad, describe) : nullptr, max_rows, sample.entries[0]};
  add_state(known, state);
  known.entry.state_count = state.size();
  slot.known = std::move(known);
}

void TorchStep::learn_group_state(std::size_t position, const nb::dict &state) {
  std::optional<Known> &known = slots_.at(position).known;
  if (!known || known->entry.group_state_count != 0) return;
  add_state(*known, state);
  known->entry.group_state_count = state.size();
}

bool TorchStep::fill(Slot &slot, nb::handle grad, nb::handle state, opt_buffers &entry,
                     Borrowed &borrowed) {
  if (!slot.known || !state.is_valid()) return false;
  Known &known = *slot.known;
  entry = known.entry;
  entry.params = known.param->address_of(slot.param, known.describe);
  if (entry.params == nullptr) return false;
  if (grad.is_none()) {
    entry.grads = nullptr;
    entry.grad_count = 0;
  } else if (known.grad == nullptr) {
    if (!fill_rows(entry, grad, known.max_rows, borrowed)) return false;
  } else {
    entry.grads = known.grad->address_of(grad, known.describe);
    if (entry.grads == nullptr) return false;
    // DLPack does not show a pending negation. Autograd leaves one on the imaginary part of a
    // conjugate, which is dense if it has one element.
    if (entry.grad_count == 1 && nb::cast<bool>(grad.attr("is_neg")())) return false;
  }
  OrderedFinder finder(state);
  auto buffer = known.state_buffers.begin();
  for (const auto &[name, form] : known.state) {
    const nb::handle tensor = finder.find(name);
    void *address = form->address_of(tensor, known.describe);
    if (address == nullptr) return false;
    // A write would take the cache line from the library's threads, which read it at each step.
    if (buffer->data != address) buffer->data = address;
    ++buffer;
    borrowed.keep(nb::borrow(tensor));
  }
  entry.state = known.state_buffers.data();
  if (entry.group_state_count != 0) entry.group_state = entry.state + entry.state_count;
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
    opt_buffers *entry = slot.index ? &buffers.entries.at(*slot.index) : nullptr;
    if (entry == nullptr || !fill(slot, grad, own_state, *entry, buffers.borrowed)) {
      if (entry != nullptr) *entry = {};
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
  if (!is_unchanged(groups, known_groups)) return std::nullopt;

  const std::unique_ptr<Borrowed, void (*)(Borrowed *)> releaser(
      &buffers_.borrowed, [](Borrowed *borrowed) { borrowed->release(); });
  std::ranges::fill(buffers_.entries, opt_buffers{});
  nb::list moving;
  if (!gather(state, buffers_, moving).empty()) return std::nullopt;
  if (stateful_groups_ != 0 &&
      !std::cmp_equal(stateful_groups_, std::ranges::count_if(buffers_.entries, std::identity(),
                                                              &opt_buffers::group_state_count))) {
    return std::nullopt;
  }
  handle.call_without_gil(opt_step_tensors, buffers_.entries.data(), buffers_.entries.size(),
                          sizeof(opt_buffers));
  return moving;
}

}  // namespace optstep::python
