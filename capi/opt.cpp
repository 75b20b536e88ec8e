// The functions of opt.h that act on a builder or a handle.
#include <algorithm>

#include "boundary.hpp"
#include "rules/registry.hpp"

using namespace optstep;        // NOLINT(google-build-using-namespace)
using namespace optstep::capi;  // NOLINT(google-build-using-namespace)

namespace {

// Clears *out, so that it is NULL if making the object fails.
template <class T>
T *&cleared(T **out) {
  return required(out, "out") = nullptr;
}

}  // namespace

opt_status opt_create(const char *rule, size_t n, const opt_option *options, size_t option_count,
                      opt_optimizer **out, opt_error *error) {
  return guarded(error, [&] {
    opt_optimizer *&opt = cleared(out);
    opt =
        new opt_optimizer{Optimizer::create(text(rule, "rule"), n, choices(options, option_count))};
  });
}

opt_status opt_step(opt_optimizer *opt, float *params, const float *grads, size_t n,
                    opt_error *error) {
  return guarded(
      error, [&] { unsharded(opt, "opt_mpi_step").step(required(params, n, "params"), grads, n); });
}

opt_status opt_set(opt_optimizer *opt, const char *name, double value, opt_error *error) {
  return opt_group_set(opt, nullptr, name, value, error);
}

opt_status opt_get(const opt_optimizer *opt, const char *name, double *value, opt_error *error) {
  return opt_group_get(opt, nullptr, name, value, error);
}

opt_status opt_eval_params(const opt_optimizer *opt, const float *params, float *out, size_t n,
                           opt_error *error) {
  return opt_eval_tensor(opt, OPT_ALL_TENSORS, params, out, OPT_F32, n, error);
}

opt_status opt_reset(opt_optimizer *opt, opt_error *error) {
  return guarded(error, [&] { core(opt).reset(); });
}

const char *opt_isa(const opt_optimizer *opt) {
  return opt == nullptr ? "" : opt->core.kernels().isa;
}

void opt_destroy(opt_optimizer *opt) { delete opt; }

opt_status opt_builder_create(opt_builder **out, opt_error *error) {
  return guarded(error, [&] {
    opt_builder *&builder = cleared(out);
    builder = new opt_builder;
  });
}

opt_status opt_builder_add_group(opt_builder *builder, const char *name, const char *rule,
                                 const opt_option *options, size_t option_count, opt_error *error) {
  return guarded(error, [&] {
    required(builder, "builder")
        .model.add_group(text(name, "name"), find_rule(text(rule, "rule")),
                         choices(options, option_count));
  });
}

opt_status opt_builder_add_tensor(opt_builder *builder, const opt_tensor *tensor,
                                  size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    check_structs(tensor, 1, struct_size, "tensor");
    required(builder, "builder")
        .model.add_tensor({text(tensor->name, "the tensor's name"),
                           tensor->group,
                           {required(tensor->shape, tensor->rank, "shape"), tensor->rank},
                           Format{tensor->param_type},
                           Format{tensor->grad_type},
                           tensor->layout,
                           tensor->max_sparse_rows});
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

opt_status opt_find_tensor(const opt_optimizer *opt, const char *name, size_t *tensor,
                           opt_error *error) {
  return guarded(error, [&] {
    required(tensor, "tensor") = core(opt).model().find_tensor(text(name, "name"));
  });
}

opt_status opt_group_set(opt_optimizer *opt, const char *group, const char *name, double value,
                         opt_error *error) {
  return guarded(error, [&] { core(opt).set(group, text(name, "name"), value); });
}

opt_status opt_group_get(const opt_optimizer *opt, const char *group, const char *name,
                         double *value, opt_error *error) {
  return guarded(
      error, [&] { required(value, "value") = core(opt).get(group, text(name, "name"), false); });
}

opt_status opt_step_tensors(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                            size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    unsharded(opt, "opt_mpi_step").step(buffer_list(buffers, count, struct_size));
  });
}

opt_status opt_measure(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                       size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    unsharded(opt, "opt_mpi_step").measure(tensor, buffer_list(buffers, 1, struct_size)[0]);
  });
}

opt_status opt_update(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                      size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    unsharded(opt, "opt_mpi_step").update(tensor, buffer_list(buffers, 1, struct_size)[0]);
  });
}

opt_status opt_finish(opt_optimizer *opt, opt_error *error) {
  return guarded(error, [&] { unsharded(opt, "opt_mpi_step").finish(); });
}

opt_status opt_accumulate(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                          size_t struct_size, double weight, opt_error *error) {
  return guarded(error, [&] {
    unsharded(opt, "opt_mpi_accumulate")
        .accumulate(buffer_list(buffers, count, struct_size), weight);
  });
}

opt_status opt_discard(opt_optimizer *opt, opt_error *error) {
  return guarded(error, [&] { core(opt).discard(); });
}

opt_status opt_eval_tensor(const opt_optimizer *opt, size_t tensor, const void *params, void *out,
                           opt_type type, size_t n, opt_error *error) {
  return guarded(error, [&] {
    unsharded(opt, "opt_mpi_eval")
        .evaluate(tensor, view_of(required(params, n, "params"), Format{type}),
                  required(out, n, "out"), n);
  });
}

opt_status opt_set_schedule(opt_optimizer *opt, const char *group, const char *name,
                            const opt_segment *segments, size_t count, size_t struct_size,
                            int64_t start, opt_error *error) {
  return guarded(error, [&] {
    Schedule::check_count(count);
    check_structs(segments, count, struct_size, "segments");
    std::vector<Segment> list;
    for (size_t i = 0; i < count; ++i) {
      opt_segment s;
      std::memcpy(&s, reinterpret_cast<const char *>(segments) + i * struct_size, sizeof s);
      list.push_back({find_curve(text(s.curve, "a segment's curve")), s.steps, s.from, s.to,
                      s.power, s.factor, s.period, s.restarts, s.growth});
    }
    core(opt).set_schedule(group, text(name, "name"), list, start);
  });
}

opt_status opt_get_scheduled(const opt_optimizer *opt, const char *group, const char *name,
                             double *value, opt_error *error) {
  return guarded(
      error, [&] { required(value, "value") = core(opt).get(group, text(name, "name"), true); });
}

opt_status opt_set_step(opt_optimizer *opt, uint64_t step, opt_error *error) {
  return guarded(error, [&] { core(opt).set_step(step); });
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

opt_status opt_set_note(opt_optimizer *opt, const char *key, const char *value, opt_error *error) {
  return guarded(error, [&] {
    if (value == nullptr) return core(opt).remove_note(text(key, "key"));
    core(opt).set_note(text(key, "key"), value);
  });
}

opt_status opt_get_note(const opt_optimizer *opt, const char *key, char *out, size_t capacity,
                        size_t *length, opt_error *error) {
  return guarded(error, [&] {
    const std::string &note = core(opt).notes().at(text(key, "key"));
    const size_t bytes = note.size() + 1;
    if (out != nullptr && capacity < bytes) {
      fail(Status::argument, "the note takes ", bytes, " bytes, but capacity is ", capacity);
    }
    required(length, "length") = bytes;
    if (out != nullptr) std::copy_n(note.c_str(), bytes, out);
  });
}
