#include "arrays.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace optstep::python {
namespace {

using nb::dlpack::dtype_code;

// DLPackExchangeAPI of DLPack 1.3, as far as we use it.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeApi *older;
  void (*allocate)();
  void (*export_managed)();
  void (*import_managed)();
  Describe describe;
};

// Whether the elements fill one stretch of memory, under some order of the dimensions.
bool is_dense(const DlTensor &tensor) {
  if (tensor.strides == nullptr) return true;
  std::vector<std::pair<std::int64_t, std::int64_t>> dimensions;
  for (int d = 0; d < tensor.ndim; ++d) {
    if (tensor.shape[d] != 1) dimensions.emplace_back(tensor.strides[d], tensor.shape[d]);
  }
  std::ranges::sort(dimensions);
  std::int64_t expected = 1;
  for (const auto &[stride, extent] : dimensions) {
    if (stride != expected) return false;
    expected *= extent;
  }
  return true;
}

bool is_on_host(const DlTensor &tensor) {
  const int device = tensor.device.device_type;
  return device == nb::device::cpu::value || device == nb::device::cuda_host::value ||
         device == nb::device::rocm_host::value;
}

}  // namespace

Describe describer_of(nb::handle array) {
  const nb::object capsule = nb::getattr(array.type(), "__dlpack_c_exchange_api__", nb::none());
  if (capsule.is_none()) return nullptr;
  const auto *api =
      static_cast<const ExchangeApi *>(nb::cast<nb::capsule>(capsule).data("dlpack_exchange_api"));
  while (api != nullptr && api->major_version != 1) api = api->older;
  return api == nullptr ? nullptr : api->describe;
}

Memory::Memory(const DlTensor &tensor) : count(1), dtype(tensor.dtype) {
  static std::max_align_t nothing;
  for (int d = 0; d < tensor.ndim; ++d) count *= tensor.shape[d];
  if (count == 0) {
    data = &nothing;
    return;
  }
  if (!is_on_host(tensor) || tensor.data == nullptr || !is_dense(tensor)) {
    throw nb::value_error("optstep needs arrays that lie in the CPU's memory without gaps");
  }
  data = static_cast<std::byte *>(tensor.data) + tensor.byte_offset;
}

opt_type Memory::type() const {
  const auto is = [&](dtype_code code, int bits) {
    return dtype.code == static_cast<std::uint8_t>(code) && dtype.bits == bits;
  };
  if (data == nullptr || is(dtype_code::Float, 32)) return OPT_F32;
  if (is(dtype_code::Float, 64)) return OPT_F64;
  if (is(dtype_code::Float, 16)) return OPT_F16;
  // NumPy cannot export bfloat16, so that arrives as its bits.
  if (is(dtype_code::Bfloat, 16) || is(dtype_code::UInt, 16)) return OPT_BF16;
  throw nb::type_error("optstep needs arrays of float32, float64, bfloat16 or float16");
}

Memory Borrowed::add(nb::handle array) {
  if (array.is_none()) return {};
  DlTensor tensor;
  if (const Describe describe = describer_of(array)) {
    if (describe(array.ptr(), &tensor) != 0) throw nb::python_error();
    keep(nb::borrow(array));
    return Memory(tensor);
  }
  const auto &imported = imported_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(array, false));
  tensor.data = const_cast<void *>(imported.data());
  tensor.device.device_type = imported.device_type();
  tensor.ndim = static_cast<std::int32_t>(imported.ndim());
  tensor.dtype = imported.dtype();
  tensor.shape = const_cast<std::int64_t *>(imported.shape_ptr());
  tensor.strides = const_cast<std::int64_t *>(imported.stride_ptr());
  return Memory(tensor);
}

void Buffers::set(std::size_t index, nb::handle params, nb::handle grads, nb::handle rows,
                  bool full_size) {
  opt_buffers &entry = entries.at(index);
  const Memory weights = borrowed.add(params);
  const Memory gradient = borrowed.add(grads);
  const Memory indices = borrowed.add(rows);
  if (indices.data != nullptr && indices.dtype != nb::dtype<std::int64_t>()) {
    throw nb::type_error("rows must be int64");
  }
  entry.params = weights.data;
  entry.param_count = weights.count;
  entry.param_type = weights.type();
  entry.grads = gradient.data;
  entry.grad_count = gradient.count;
  entry.grad_type = gradient.type();
  entry.rows = static_cast<const std::int64_t *>(indices.data);
  entry.row_count = indices.count;
  entry.flags = full_size ? OPT_GRADS_FULL_SIZE : 0;
}

void Buffers::set_state(std::size_t index, opt_owner owner, const Arrays &arrays) {
  opt_buffers &entry = entries.at(index);
  std::vector<opt_state_buffer> &state = states.emplace_back();
  for (const nb::object &array : arrays) {
    const Memory memory = borrowed.add(array);
    state.push_back({memory.data, memory.bytes()});
  }
  (owner == OPT_OF_GROUP ? entry.group_state : entry.state) = state.data();
  (owner == OPT_OF_GROUP ? entry.group_state_count : entry.state_count) = state.size();
}

}  // namespace optstep::python
