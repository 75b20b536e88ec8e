// The functions of opt.h that save and load.
#include "checkpoint/checkpoint.hpp"

#include "boundary.hpp"

using namespace optstep;        // NOLINT(google-build-using-namespace)
using namespace optstep::capi;  // NOLINT(google-build-using-namespace)

opt_status opt_save(const opt_optimizer *opt, const char *path, opt_error *error) {
  return opt_save_file(opt, path, nullptr, 0, 0, error);
}

opt_status opt_load(opt_optimizer *opt, const char *path, opt_error *error) {
  return opt_load_file(opt, path, 0, nullptr, 0, 0, nullptr, error);
}

opt_status opt_save_file(const opt_optimizer *opt, const char *path, const opt_buffers *buffers,
                         size_t count, size_t struct_size, opt_error *error) {
  return guarded(error, [&] {
    checkpoint::save_file(unsharded(opt, "opt_mpi_save"), &required(path, "path"),
                          buffer_list(buffers, count, struct_size));
  });
}

opt_status opt_save_memory(const opt_optimizer *opt, void *out, size_t capacity, size_t *length,
                           const opt_buffers *buffers, size_t count, size_t struct_size,
                           opt_error *error) {
  return guarded(error, [&] {
    size_t &result = required(length, "length");
    const BufferList list = buffer_list(buffers, count, struct_size);
    result = out == nullptr
                 ? checkpoint::measure(unsharded(opt, "opt_mpi_save"), list)
                 : checkpoint::save_memory(unsharded(opt, "opt_mpi_save"),
                                           {static_cast<std::byte *>(out), capacity}, list);
  });
}

opt_status opt_load_file(opt_optimizer *opt, const char *path, uint32_t flags,
                         const opt_buffers *buffers, size_t count, size_t struct_size,
                         size_t *loaded, opt_error *error) {
  return guarded(error, [&] {
    const size_t taken =
        checkpoint::load_file(unsharded(opt, "opt_mpi_load"), &required(path, "path"),
                              mode_of(flags), buffer_list(buffers, count, struct_size));
    if (loaded != nullptr) *loaded = taken;
  });
}

opt_status opt_load_memory(opt_optimizer *opt, const void *data, size_t length, uint32_t flags,
                           const opt_buffers *buffers, size_t count, size_t struct_size,
                           size_t *loaded, opt_error *error) {
  return guarded(error, [&] {
    const size_t taken =
        checkpoint::load_memory(unsharded(opt, "opt_mpi_load"), bytes(data, length), mode_of(flags),
                                buffer_list(buffers, count, struct_size));
    if (loaded != nullptr) *loaded = taken;
  });
}
