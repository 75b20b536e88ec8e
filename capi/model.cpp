// The functions of opt.h that describe a model, and that change a live one.
#include "boundary.hpp"
#include "checkpoint/describe.hpp"
#include "platform/file.hpp"
#include "rules/registry.hpp"

using namespace optstep;        // NOLINT(google-build-using-namespace)
using namespace optstep::capi;  // NOLINT(google-build-using-namespace)

namespace {

TensorRequest request_of(const opt_tensor &tensor) {
  return {text(tensor.name, "the tensor's name"),
          tensor.group,
          {required(tensor.shape, tensor.rank, "shape"), tensor.rank},
          Format{tensor.param_type},
          Format{tensor.grad_type},
          tensor.layout,
          tensor.max_sparse_rows};
}

Group group_of(const char *name, const char *rule, const opt_option *options, size_t count) {
  return Model::new_group(text(name, "name"), find_rule(text(rule, "rule")),
                          choices(options, count));
}

}  // namespace

opt_status opt_builder_create(opt_builder **out, opt_error *error) {
  return guarded(error, [&] {
    opt_builder *&builder = cleared(out);
    builder = new opt_builder;
  });
}

opt_status opt_builder_add_group(opt_builder *builder, const char *name, const char *rule,
                                 const opt_option *options, size_t option_count, opt_error *error) {
  return guarded(error, [&] {
    required(builder, "builder").model.add_group(group_of(name, rule, options, option_count));
  });
}

opt_status opt_builder_add_tensor(opt_builder *builder, const opt_tensor *tensor,
                                  size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    check_structs(tensor, 1, struct_size, "tensor");
    required(builder, "builder").model.add_tensor(request_of(*tensor));
  });
}

opt_status opt_builder_read_file(opt_builder *builder, const char *path, opt_error *error) {
  return guarded(error, [&] {
    Model &model = required(builder, "builder").model;
    checkpoint::add_described(model, InputFile(&required(path, "path")).source());
  });
}

opt_status opt_builder_read_memory(opt_builder *builder, const void *data, size_t length,
                                   opt_error *error) {
  return guarded(error, [&] {
    checkpoint::add_described(required(builder, "builder").model, source_of(bytes(data, length)));
  });
}

opt_status opt_builder_tensor_at(const opt_builder *builder, size_t index, opt_tensor *tensor,
                                 size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    const Model &model = required(builder, "builder").model;
    opt_tensor &out = cleared(tensor, struct_size, "tensor");
    if (index >= model.tensors().size()) return;
    const TensorSpec &spec = model.tensors()[index];
    out = {spec.name.c_str(),
           model.group_of(index).name().c_str(),
           (spec.is_column_major ? spec.reversed_shape : spec.shape).data(),
           spec.shape.size(),
           static_cast<opt_type>(spec.param_format),
           static_cast<opt_type>(spec.grad_format),
           spec.is_column_major ? OPT_COLUMN_MAJOR : OPT_ROW_MAJOR,
           spec.max_sparse_rows};
  });
}

opt_status opt_builder_build(const opt_builder *builder, const opt_option *options,
                             size_t option_count, opt_optimizer **out, opt_error *error) {
  return guarded(error, [&] {
    opt_optimizer *&opt = cleared(out);
    opt = new opt_optimizer{
        Optimizer::create(required(builder, "builder").model, choices(options, option_count))};
  });
}

void opt_builder_destroy(opt_builder *builder) { delete builder; }

opt_status opt_add_group(opt_optimizer *opt, const char *name, const char *rule,
                         const opt_option *options, size_t option_count, opt_error *error) {
  return guarded(error, [&] {
    core(opt).change_model(
        [&](Model &model) { model.add_group(group_of(name, rule, options, option_count)); });
  });
}

opt_status opt_add_tensors(opt_optimizer *opt, const opt_tensor *tensors, size_t count,
                           size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    check_structs(tensors, count, struct_size, "tensors");
    core(opt).change_model([&](Model &model) {
      for (size_t i = 0; i < count; ++i)
        model.add_tensor(request_of(struct_at(tensors, i, struct_size)));
    });
  });
}

opt_status opt_remove_tensors(opt_optimizer *opt, const size_t *tensors, size_t count,
                              opt_error *error) {
  return guarded(error, [&] {
    core(opt).change_model(
        [&](Model &model) { model.remove_tensors({required(tensors, count, "tensors"), count}); });
  });
}

opt_status opt_remove_group(opt_optimizer *opt, const char *name, opt_error *error) {
  return guarded(error, [&] {
    core(opt).change_model([&](Model &model) { model.remove_group(text(name, "name")); });
  });
}

opt_status opt_remap_rows(opt_optimizer *opt, size_t tensor, const int64_t *sources,
                          size_t row_count, const opt_buffers *before, const opt_buffers *after,
                          size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    const auto entry = [&](const opt_buffers *given) {
      return given == nullptr ? Buffers{} : buffer_list(given, 1, struct_size)[0];
    };
    core(opt).remap_rows(tensor, {required(sources, row_count, "sources"), row_count},
                         entry(before), entry(after));
  });
}
