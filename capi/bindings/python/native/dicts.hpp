// Reading Python's dicts without running any Python.
#pragma once

#include <nanobind/nanobind.h>

namespace optstep::python {

namespace nb = nanobind;

// Finds keys that are nearly always asked for in the dict's own order, by first trying the item
// after the last one found. That matters most for a tensor, whose hash is a call into Python.
class OrderedFinder {
 public:
  explicit OrderedFinder(nb::handle dict)
      : dict_(PyDict_Check(dict.ptr()) ? dict.ptr() : nullptr) {}

  // Null if there is no such item, or no dict.
  nb::handle find(nb::handle wanted) {
    if (dict_ == nullptr) return {};
    PyObject *key = nullptr;
    PyObject *value = nullptr;
    Py_ssize_t next = position_;
    if (PyDict_Next(dict_, &next, &key, &value) == 0 || key != wanted.ptr()) {
      return PyDict_GetItem(dict_, wanted.ptr());
    }
    position_ = next;
    return value;
  }

 private:
  PyObject *dict_;
  Py_ssize_t position_ = 0;
};

inline nb::object interned(const char *text) { return nb::steal(PyUnicode_InternFromString(text)); }

}  // namespace optstep::python
