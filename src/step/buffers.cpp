#include "step/buffers.hpp"

#include "base/error.hpp"

namespace optstep {

void BufferChecker::check_closely(std::size_t index, const Buffers &buffers) const {
  const TensorSpec &spec = model_.tensors()[index];
  const auto require = [&](bool holds, const auto &...parts) {
    if (!holds) fail(Status::argument, "tensor ", Quoted{spec.name}, parts...);
  };
  if (buffers.params != nullptr) {
    require(buffers.param_format == spec.param_format, " has ", spec.param_format,
            " parameters, not ", buffers.param_format);
    require(buffers.param_count == spec.size, " has ", spec.size, " parameters, not ",
            buffers.param_count);
  }
  std::size_t expected = spec.size;
  if (buffers.rows != nullptr) {
    require(spec.max_sparse_rows != 0, " was given rows, but its max_sparse_rows is 0");
    require(buffers.row_count <= spec.max_sparse_rows, " was given ", buffers.row_count,
            " rows, but its max_sparse_rows is ", spec.max_sparse_rows);
    expected = buffers.row_count * tensors_[index].plan.matrices.columns;
    require(buffers.grads != nullptr || expected == 0, " was given rows, but grads is NULL");
  } else {
    require(buffers.row_count == 0, " was given a row_count, but rows is NULL");
  }
  if (buffers.grads != nullptr) {
    require(buffers.grad_format == spec.grad_format, " has ", spec.grad_format, " gradients, not ",
            buffers.grad_format);
    require(buffers.grad_count == expected, " needs a gradient of ", expected, " elements, not ",
            buffers.grad_count);
  }
}

Buffers BufferChecker::checked_flat(BufferList list) const {
  if (list.count != 1) {
    fail(Status::argument, "the handle has ", tensors_.size(),
         " tensors, so it takes as many buffers or a single flat one, not ", list.count);
  }
  const Buffers flat = used(list[0]);
  const auto check_count = [&](const void *data, std::size_t count, const char *what) {
    if (data == nullptr || count == model_.elements()) return;
    fail(Status::argument, "the tensors have ", model_.elements(), " elements in all, but ", what,
         " has ", count);
  };
  check_count(flat.params, flat.param_count, "params");
  check_count(flat.grads, flat.grad_count, "grads");
  if (flat.rows != nullptr) fail(Status::argument, "sparse rows need a buffer for each tensor");
  if (flat.params != nullptr && flat.grads != nullptr &&
      overlap(flat.params, flat.param_count * size_of(flat.param_format), flat.grads,
              flat.grad_count * size_of(flat.grad_format))) {
    fail(Status::argument, "params and grads overlap");
  }
  return flat;
}

void BufferChecker::fail_no_params(std::size_t index) const {
  fail(Status::argument, "params is NULL for tensor ", Quoted{model_.tensors()[index].name});
}

}  // namespace optstep
