// The functions of opt.h that create a handle, set its options and step it.
#include <algorithm>

#include "boundary.hpp"

using namespace optstep;        // NOLINT(google-build-using-namespace)
using namespace optstep::capi;  // NOLINT(google-build-using-namespace)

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

const char *opt_isa(const opt_optimizer *opt) {
  return opt == nullptr ? "" : opt->core.kernels().isa;
}

opt_status opt_set_parallel_for(opt_optimizer *opt, opt_parallel_for run, void *context,
                                size_t threads, opt_error *error) {
  return guarded(error, [&] {
    if (run == nullptr) return core(opt).set_pool(std::nullopt);
    Option limit = Settings::options[Settings::Name("threads").index];
    limit.range.min = limit.range.min_f64 = 1;
    check_range(limit, static_cast<double>(threads), Precision::f32);
    core(opt).set_pool(ParallelFor{run, context, static_cast<int>(threads)});
  });
}

void opt_destroy(opt_optimizer *opt) { delete opt; }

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
    Optimizer &optimizer = unsharded(opt, "opt_mpi_step");
    const BufferList list = buffer_list(buffers, count, struct_size);
    const Loan loan(optimizer, list, Use::both);
    optimizer.step(list);
  });
}

opt_status opt_measure(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                       size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    Optimizer &optimizer = unsharded(opt, "opt_mpi_step");
    const BufferList entry = buffer_list(buffers, 1, struct_size);
    const Loan loan(optimizer, entry, Use::grads, tensor);
    optimizer.measure(tensor, entry[0]);
  });
}

opt_status opt_update(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                      size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    Optimizer &optimizer = unsharded(opt, "opt_mpi_step");
    const BufferList entry = buffer_list(buffers, 1, struct_size);
    const Loan loan(optimizer, entry, Use::both, tensor);
    optimizer.update(tensor, entry[0]);
  });
}

opt_status opt_finish(opt_optimizer *opt, opt_error *error) {
  return guarded(error, [&] { unsharded(opt, "opt_mpi_step").finish(); });
}

opt_status opt_accumulate(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                          size_t struct_size, double weight, opt_error *error) {
  return guarded(error, [&] {
    Optimizer &optimizer = unsharded(opt, "opt_mpi_accumulate");
    const BufferList list = buffer_list(buffers, count, struct_size);
    const Loan loan(optimizer, list, Use::grads);
    optimizer.accumulate(list, weight);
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
      const opt_segment s = struct_at(segments, i, struct_size);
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
