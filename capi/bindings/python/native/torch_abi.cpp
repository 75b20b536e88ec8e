#include "torch_abi.hpp"

#include <bit>
#include <cstdint>
#include <optional>

namespace optstep::python {
namespace {

// Takes the address of an at::Tensor, and returns 0 on success.
template <class Value>
using Getter = std::int32_t (*)(void *tensor, Value *out);

struct TorchAbi {
  std::int32_t strided;
  Getter<std::int32_t> layout, dtype, device_type;
  Getter<std::int64_t> dim;
  Getter<std::int64_t *> sizes, strides;
  Getter<void *> data_ptr;
};

std::optional<TorchAbi> torch_abi;

bool read(const TorchAbi &abi, void *tensor, DlTensor &out) {
  std::int32_t layout = 0;
  std::int32_t dtype = 0;
  std::int64_t dim = 0;
  if (abi.layout(tensor, &layout) != 0 || layout != abi.strided || abi.dtype(tensor, &dtype) != 0 ||
      abi.device_type(tensor, &out.device.device_type) != 0 || abi.dim(tensor, &dim) != 0) {
    return false;
  }
  out.dtype = std::bit_cast<nb::dlpack::dtype>(dtype);
  out.ndim = static_cast<std::int32_t>(dim);
  if (dim != 0 && (abi.sizes(tensor, &out.shape) != 0 || abi.strides(tensor, &out.strides) != 0)) {
    return false;
  }
  return abi.data_ptr(tensor, &out.data) == 0;
}

int describe(void *object, DlTensor *out) {
  if (read(*torch_abi, static_cast<PyObject *>(object) + 1, *out)) return 0;
  PyErr_SetString(PyExc_BufferError, "the tensor is no plain array");
  return -1;
}

}  // namespace

void use_torch_abi(const nb::callable &find) {
  const auto load = [&]<class Function>(Function &function, const char *name) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives an address as an integer.
    function = reinterpret_cast<Function>(nb::cast<std::uintptr_t>(find(name)));
  };
  TorchAbi abi{};
  std::int32_t (*strided)() = nullptr;
  load(strided, "aoti_torch_layout_strided");
  abi.strided = strided();
  load(abi.layout, "aoti_torch_get_layout");
  load(abi.dtype, "aoti_torch_get_dtype");
  load(abi.device_type, "aoti_torch_get_device_type");
  load(abi.dim, "aoti_torch_get_dim");
  load(abi.sizes, "aoti_torch_get_sizes");
  load(abi.strides, "aoti_torch_get_strides");
  load(abi.data_ptr, "aoti_torch_get_data_ptr");
  torch_abi = abi;
}

Describe torch_describer(nb::handle tensor) { return torch_abi ? describe : describer_of(tensor); }

}  // namespace optstep::python
