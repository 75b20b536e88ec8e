// The functions of opt.h that describe, read, write, reset and lend state.
#include <algorithm>
#include <optional>

#include "boundary.hpp"

using namespace optstep;        // NOLINT(google-build-using-namespace)
using namespace optstep::capi;  // NOLINT(google-build-using-namespace)

opt_status opt_reset(opt_optimizer *opt, opt_error *error) {
  return guarded(error, [&] { core(opt).reset(); });
}

opt_status opt_state_at(const opt_optimizer *opt, size_t tensor, size_t index, const char **name,
                        size_t *count, opt_error *error) {
  return guarded(error, [&] {
    const Layout entries = core(opt).list_state(tensor);
    size_t &elements = required(count, "count");
    required(name, "name") = index < entries.size() ? entries[index].name : nullptr;
    elements = index < entries.size() ? entries[index].count : 0;
  });
}

opt_status opt_read_state(const opt_optimizer *opt, size_t tensor, const char *name, void *out,
                          opt_type type, size_t n, opt_error *error) {
  return guarded(error, [&] {
    core(opt).read_state(tensor, text(name, "name"), {required(out, n, "out"), Format{type}}, n);
  });
}

opt_status opt_write_state(opt_optimizer *opt, size_t tensor, const char *name, const void *values,
                           opt_type type, size_t n, opt_error *error) {
  return guarded(error, [&] {
    core(opt).write_state(tensor, text(name, "name"),
                          view_of(required(values, n, "values"), Format{type}), n);
  });
}

opt_status opt_reset_tensor(opt_optimizer *opt, size_t tensor, opt_error *error) {
  return guarded(error, [&] { core(opt).reset_tensor(tensor); });
}

opt_status opt_sync_params(opt_optimizer *opt, size_t tensor, opt_error *error) {
  return guarded(error, [&] { core(opt).sync_params(tensor); });
}

opt_status opt_state_layout(const opt_optimizer *opt, size_t tensor, opt_owner owner, size_t index,
                            opt_state_info *info, size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    if (owner != OPT_OF_TENSOR && owner != OPT_OF_GROUP)
      fail(Status::argument, "owner must be OPT_OF_TENSOR or OPT_OF_GROUP, not ", owner);
    const Model &model = core(opt).model();
    model.check_tensor(tensor);
    const TensorSpec &spec = model.tensors()[tensor];
    const Layout layout = owner == OPT_OF_GROUP ? layout_of(model.group_of(tensor))
                                                : core(opt).store().layout(model, tensor);
    if (index >= layout.size()) return void(cleared(info, struct_size, "info"));

    const StateEntry &entry = layout[index];
    const std::vector<size_t> shape = shape_for_caller(entry, spec, model.group_of(tensor));
    const bool is_opaque = size_of(entry.format) == 1;
    const bool is_like_params =
        !entry.is_number() && !is_opaque && entry.slot->is_streamed() && entry.count == spec.size;
    opt_state_info &out = cleared(info, struct_size, "info");
    out = {.name = entry.name,
           .type = is_opaque ? OPT_OPAQUE : static_cast<opt_type>(entry.format),
           .flags = is_like_params ? uint32_t{OPT_STATE_LIKE_PARAMS} : 0,
           .rank = shape.size(),
           .bytes = entry.bytes()};
    std::ranges::copy(shape, std::begin(out.shape));
  });
}

opt_status opt_init_state(const opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                          size_t struct_size, opt_error *error) {
  return guarded(error,
                 [&] { core(opt).init_state(tensor, buffer_list(buffers, 1, struct_size)); });
}

opt_status opt_with_state(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                          size_t count, size_t struct_size, opt_callback call, void *context,
                          opt_error *error) {
  std::optional<Loan> loan;
  const opt_status status = guarded(error, [&] {
    required(call, "call");
    core(opt).require_external();
    if (tensor != kAllTensors && count != 1)
      fail(Status::argument, "one tensor takes one entry, not ", count);
    loan.emplace(core(opt), buffer_list(buffers, count, struct_size), Use::none, tensor);
  });
  // The callback is the host's code, and runs in the host's floating-point mode.
  return status == OPT_OK ? call(opt, context, error) : status;
}
