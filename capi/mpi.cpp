// The functions of opt_mpi.h.
#include <optstep/opt_mpi.h>

#include <cstdio>
#include <stdexcept>
#include <string>

#include "shard.hpp"
#include "shard/mpi_transport.hpp"

namespace {

opt_status report(opt_error *error, opt_status status, const char *message) {
  if (error != nullptr) std::snprintf(error->message, sizeof error->message, "%s", message);
  return status;
}

}  // namespace

opt_status opt_mpi_build(const opt_builder *builder, MPI_Comm comm, const opt_option *options,
                         size_t option_count, opt_optimizer **out, opt_error *error) try {
  if (out != nullptr) *out = nullptr;
  if (const std::string loaded = opt_version(); loaded != OPTSTEP_VERSION) {
    return report(
        error, OPT_ERR_UNSUPPORTED,
        ("liboptstep-mpi " OPTSTEP_VERSION " needs liboptstep of that version, not " + loaded)
            .c_str());
  }
  return optstep_shard_build(builder, optstep::connect(comm), 0, options, option_count, out, error);
} catch (const std::invalid_argument &failure) {
  return report(error, OPT_ERR_ARGUMENT, failure.what());
} catch (const std::exception &failure) {
  return report(error, OPT_ERR_INTERNAL, failure.what());
}

opt_status opt_mpi_step(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                        size_t struct_size, double weight, opt_error *error) {
  return optstep_shard_step(opt, buffers, count, struct_size, weight, error);
}

opt_status opt_mpi_accumulate(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                              size_t struct_size, double weight, opt_error *error) {
  return optstep_shard_accumulate(opt, buffers, count, struct_size, weight, error);
}

opt_status opt_mpi_eval(const opt_optimizer *opt, size_t tensor, const void *params, void *out,
                        opt_type type, size_t n, opt_error *error) {
  return optstep_shard_eval(opt, tensor, params, out, type, n, error);
}

opt_status opt_mpi_save(const opt_optimizer *opt, const char *path, const opt_buffers *buffers,
                        size_t count, size_t struct_size, opt_error *error) {
  return optstep_shard_save(opt, path, buffers, count, struct_size, error);
}

opt_status opt_mpi_load(opt_optimizer *opt, const char *path, uint32_t flags,
                        const opt_buffers *buffers, size_t count, size_t struct_size,
                        size_t *loaded, opt_error *error) {
  return optstep_shard_load(opt, path, flags, buffers, count, struct_size, loaded, error);
}

opt_status opt_mpi_share(const opt_optimizer *opt, size_t tensor, size_t *first, size_t *count,
                         opt_error *error) {
  return optstep_shard_share(opt, tensor, first, count, error);
}
