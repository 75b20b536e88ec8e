// Arguments are checked through the consensus, so that one rank's slip fails every rank.
#include "shard.hpp"

#include <utility>

#include "boundary.hpp"
#include "shard/checkpoint.hpp"
#include "shard/shard.hpp"

using namespace optstep;        // NOLINT(google-build-using-namespace)
using namespace optstep::capi;  // NOLINT(google-build-using-namespace)

namespace {

Shard &shard(const opt_optimizer *opt) { return Shard::of(core(opt)); }

BufferList shared_list(const opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                       size_t struct_size) {
  return shard(opt).consensus().attempt([&] { return buffer_list(buffers, count, struct_size); });
}

}  // namespace

opt_status optstep_shard_build(const opt_builder *builder, std::unique_ptr<Ranks> &&ranks,
                               size_t piece_elements, const opt_option *options,
                               size_t option_count, opt_optimizer **out, opt_error *error) {
  return guarded(error, [&] {
    const auto consensus = std::make_shared<Consensus>(std::move(ranks));
    const std::vector<Choice> chosen = consensus->attempt([&] {
      cleared(out);
      required(builder, "builder");
      return choices(options, option_count);
    });
    *out = new opt_optimizer{
        Shard::create(consensus, builder->model, chosen,
                      piece_elements == 0 ? Exchange::kPieceElements : piece_elements)};
  });
}

opt_status optstep_shard_step(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                              size_t struct_size, double weight, opt_error *error) {
  return guarded(error, [&] {
    shard(opt).step(core(opt), shared_list(opt, buffers, count, struct_size), weight);
  });
}

opt_status optstep_shard_accumulate(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                                    size_t struct_size, double weight, opt_error *error) {
  return guarded(error, [&] {
    shard(opt).accumulate(core(opt), shared_list(opt, buffers, count, struct_size), weight);
  });
}

opt_status optstep_shard_eval(const opt_optimizer *opt, size_t tensor, const void *params,
                              void *out, opt_type type, size_t n, opt_error *error) {
  return guarded(error, [&] {
    shard(opt).consensus().attempt([&] {
      required(params, n, "params");
      required(out, n, "out");
    });
    shard(opt).evaluate(core(opt), tensor, view_of(params, Format{type}), out, n);
  });
}

opt_status optstep_shard_save(const opt_optimizer *opt, const char *path,
                              const opt_buffers *buffers, size_t count, size_t struct_size,
                              opt_error *error) {
  return guarded(error, [&] {
    shard(opt).consensus().attempt([&] { required(path, "path"); });
    save_shards(core(opt), path, shared_list(opt, buffers, count, struct_size));
  });
}

opt_status optstep_shard_load(opt_optimizer *opt, const char *path, uint32_t flags,
                              const opt_buffers *buffers, size_t count, size_t struct_size,
                              size_t *loaded, opt_error *error) {
  return guarded(error, [&] {
    const checkpoint::LoadMode mode = shard(opt).consensus().attempt([&] {
      required(path, "path");
      return mode_of(flags);
    });
    const size_t taken =
        load_shards(core(opt), path, mode, shared_list(opt, buffers, count, struct_size));
    if (loaded != nullptr) *loaded = taken;
  });
}

opt_status optstep_shard_share(const opt_optimizer *opt, size_t tensor, size_t *first,
                               size_t *count, opt_error *error) {
  return guarded(error, [&] {
    core(opt).model().check_tensor(tensor);
    const Slice slice = shard(opt).slices()[tensor];
    size_t &elements = required(count, "count");
    required(first, "first") = slice.first;
    elements = slice.count;
  });
}
