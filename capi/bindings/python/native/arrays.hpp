// Python's arrays as the C API's buffers, through DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <optstep/opt.h>

#include <cstddef>
#include <vector>

namespace optstep::python {

namespace nb = nanobind;
using DlTensor = nb::dlpack::dltensor;

// DLPack's C exchange function, which describes an array without allocating. It returns 0, or sets
// a Python error. The description is good while the array is unchanged.
using Describe = int (*)(void *array, DlTensor *out);

// Null if the array's type does not offer one.
Describe describer_of(nb::handle array);

// The memory of a dense array on the CPU. The order of its dimensions is the caller's concern.
struct Memory {
  void *data = nullptr;  // not null even if there are no elements, since null means "absent"
  std::size_t count = 0;
  nb::dlpack::dtype dtype;

  explicit Memory(const DlTensor &tensor);
  Memory() = default;

  [[nodiscard]] opt_type type() const;
  [[nodiscard]] std::size_t bytes() const { return count * dtype.bits / 8; }
};

// Keeps arrays alive while the library uses their memory without the GIL.
class Borrowed {
 public:
  // No memory for None.
  Memory add(nb::handle array);
  void keep(nb::object array) { objects_.push_back(std::move(array)); }
  void release() { objects_.clear(), imported_.clear(); }

 private:
  std::vector<nb::object> objects_;
  std::vector<nb::ndarray<nb::ro>> imported_;
};

// An opt_buffers for each tensor of a handle, at first all empty.
struct Buffers {
  using Arrays = std::vector<nb::object>;

  explicit Buffers(std::size_t count) : entries(count) {}

  void set(std::size_t index, nb::handle params, nb::handle grads, nb::handle rows, bool full_size);
  void set_state(std::size_t index, opt_owner owner, const Arrays &arrays);

  std::vector<opt_buffers> entries;
  std::vector<std::vector<opt_state_buffer>> states;  // a moved vector keeps its memory
  Borrowed borrowed;
};

}  // namespace optstep::python
