#include "state/buffers.hpp"

#include "base/error.hpp"
#include "platform/compiler.hpp"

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
  require(
      tensors_[index].is_external || (buffers.state_count == 0 && buffers.group_state_count == 0),
      " was given state, but the handle owns its state; create it with external_state 1");
  require(buffers.flags <= Buffers::kFullSizeGrads, " was given the unknown flags ", buffers.flags);
  std::size_t expected = spec.size;
  if (buffers.rows != nullptr) {
    require(spec.max_sparse_rows != 0, " was given rows, but its max_sparse_rows is 0");
    require(buffers.row_count <= spec.max_sparse_rows, " was given ", buffers.row_count,
            " rows, but its max_sparse_rows is ", spec.max_sparse_rows);
    if (buffers.flags == 0)
      expected = size_product(buffers.row_count, tensors_[index].plan.matrices.columns);
    require(buffers.grads != nullptr || expected == 0, " was given rows, but grads is NULL");
  } else {
    require(buffers.row_count == 0, " was given a row_count, but rows is NULL");
    require(buffers.flags == 0 || buffers.grads == nullptr,
            " was given OPT_GRADS_FULL_SIZE, but rows is NULL");
  }
  if (buffers.grads != nullptr) {
    require(buffers.grad_format == spec.grad_format, " has ", spec.grad_format, " gradients, not ",
            buffers.grad_format);
    require(buffers.grad_count == expected, " needs a gradient of ", expected, " elements, not ",
            buffers.grad_count);
  }
}

void check_is_flat(BufferList list, std::size_t tensors) {
  if (list.count == 1) return;
  fail(Status::argument, "the handle has ", tensors,
       " tensors, so it takes as many buffers or a single flat one, not ", list.count);
}

Buffers BufferChecker::checked_flat(BufferList list) const {
  check_is_flat(list, tensors_.size());
  const Buffers flat = only(use_, list[0]);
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
