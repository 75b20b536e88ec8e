#include "tree_reader.hpp"

#include <algorithm>
#include <functional>
#include <memory>
#include <span>

namespace optstep::python {
namespace {

bool is_plain_sequence(nb::handle node) {
  return PyList_CheckExact(node.ptr()) || PyTuple_CheckExact(node.ptr());
}

// Whether the node's children have the names of those of `model`, given that a dict has its keys.
bool is_like(nb::handle node, nb::handle model) {
  const bool is_same_kind =
      PyDict_Check(model.ptr())
          ? PyDict_Check(node.ptr())
          : node.type().is(model.type()) || (is_plain_sequence(node) && is_plain_sequence(model));
  return is_same_kind && nb::len(node) == nb::len(model);
}

nb::handle item_at(nb::handle sequence, std::size_t index) {
  return PySequence_Fast_ITEMS(sequence.ptr())[index];
}

}  // namespace

bool TreeReader::read(nb::handle params, nb::handle grads, Buffers &buffers) const {
  return read_node(numbers_, params, grads, buffers) &&
         std::ranges::all_of(buffers.entries, std::identity(), &opt_buffers::params);
}

bool TreeReader::read_node(nb::handle numbers, nb::handle params, nb::handle grads,
                           Buffers &buffers) const {
  const bool moves = !grads.is_none();
  if (numbers.is_none()) return params.is_none() && !moves;
  if (PyLong_Check(numbers.ptr())) {
    return read_leaf(nb::cast<std::size_t>(numbers), params, grads, buffers);
  }
  if (!is_like(params, numbers) || (moves && !is_like(grads, numbers))) return false;
  if (!PyDict_Check(numbers.ptr())) {
    for (std::size_t i = 0; i < nb::len(numbers); ++i) {
      const nb::handle grad = moves ? item_at(grads, i) : grads;
      if (!read_node(item_at(numbers, i), item_at(params, i), grad, buffers)) return false;
    }
    return true;
  }
  OrderedFinder in_params(params);
  OrderedFinder in_grads(grads);
  for (const auto [key, inner] : nb::borrow<nb::dict>(numbers)) {
    const nb::handle param = in_params.find(key);
    const nb::handle grad = moves ? in_grads.find(key) : grads;
    if (!param || !grad || !read_node(inner, param, grad, buffers)) return false;
  }
  return true;
}

bool TreeReader::read_leaf(std::size_t number, nb::handle param, nb::handle grad,
                           Buffers &buffers) const {
  const Form &form = forms_.at(number);
  const Memory weights = memory_of(param, form.param_dtype, form, PyBUF_WRITABLE);
  const Memory gradient = grad.is_none() ? Memory() : memory_of(grad, form.grad_dtype, form, 0);
  if (weights.data == nullptr || (gradient.data == nullptr && !grad.is_none())) return false;
  buffers.entries.at(number) = {weights.data,   weights.count,   gradient.data,
                                gradient.count, form.param_type, form.grad_type};
  buffers.borrowed.keep(nb::borrow(param));
  buffers.borrowed.keep(nb::borrow(grad));
  return true;
}

// No memory if the array has another form.
Memory TreeReader::memory_of(nb::handle array, nb::handle dtype, const Form &form,
                             int flags) const {
  if (!nb::isinstance(array, ndarray_)) return {};
  if (const nb::object own = nb::getattr(array, dtype_key_); !own.is(dtype) && !own.equal(dtype)) {
    return {};
  }
  flags |= form.layout == OPT_ROW_MAJOR ? PyBUF_C_CONTIGUOUS : PyBUF_F_CONTIGUOUS;
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, flags) != 0) {
    PyErr_Clear();
    return {};
  }
  // NumPy's memory stays for as long as the array does.
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer *)> releaser(&view, PyBuffer_Release);
  Memory memory;
  if (std::ranges::equal(std::span(view.shape, view.ndim), form.shape)) {
    memory.data = view.buf;
    memory.count = view.len / view.itemsize;
  }
  return memory;
}

}  // namespace optstep::python
