// Gathers the addresses of a tree of NumPy arrays, at a cost that Python cannot match.
//
// It takes only trees and arrays that pass as they are. Python converts any other gradient, and
// explains any mistake.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "arrays.hpp"
#include "dicts.hpp"

namespace optstep::python {

class TreeReader {
 public:
  // What the handle was told of a tensor, with NumPy's names for its types.
  struct Form {
    std::vector<Py_ssize_t> shape;
    opt_type param_type;
    opt_type grad_type;
    opt_layout layout;
    nb::object param_dtype;
    nb::object grad_dtype;
  };

  // `numbers` is the tree of parameters, with each array replaced by its tensor's number.
  explicit TreeReader(nb::object numbers) : numbers_(std::move(numbers)) {}

  void add_tensor(Form form) { forms_.push_back(std::move(form)); }

  // Whether it filled in every entry. In `grads`, None may stand for any part of the tree.
  bool read(nb::handle params, nb::handle grads, Buffers &buffers) const;

 private:
  bool read_node(nb::handle numbers, nb::handle params, nb::handle grads, Buffers &buffers) const;
  bool read_leaf(std::size_t number, nb::handle param, nb::handle grad, Buffers &buffers) const;
  Memory memory_of(nb::handle array, nb::handle dtype, const Form &form, int flags) const;

  nb::object numbers_;
  std::vector<Form> forms_;
  nb::object ndarray_ = nb::module_::import_("numpy").attr("ndarray");
  nb::object dtype_key_ = interned("dtype");
};

}  // namespace optstep::python
