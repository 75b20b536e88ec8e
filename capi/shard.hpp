// What liboptstep-mpi calls in liboptstep: the functions of opt_mpi.h, with Ranks in place of MPI.
// They are no part of the stable ABI, so the two libraries must be of one version.
#pragma once

#include <optstep/opt.h>

#include <memory>

#include "shard/ranks.hpp"

extern "C" {

// Takes `ranks`. `piece_elements` is the most in a message, or 0 for the default; tests lower it.
OPT_API opt_status optstep_shard_build(const opt_builder *builder,
                                       std::unique_ptr<optstep::Ranks> &&ranks,
                                       size_t piece_elements, const opt_option *options,
                                       size_t option_count, opt_optimizer **out, opt_error *error);
OPT_API opt_status optstep_shard_step(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                                      size_t struct_size, double weight, opt_error *error);
OPT_API opt_status optstep_shard_accumulate(opt_optimizer *opt, const opt_buffers *buffers,
                                            size_t count, size_t struct_size, double weight,
                                            opt_error *error);
OPT_API opt_status optstep_shard_eval(const opt_optimizer *opt, size_t tensor, const void *params,
                                      void *out, opt_type type, size_t n, opt_error *error);
OPT_API opt_status optstep_shard_save(const opt_optimizer *opt, const char *path,
                                      const opt_buffers *buffers, size_t count, size_t struct_size,
                                      opt_error *error);
OPT_API opt_status optstep_shard_load(opt_optimizer *opt, const char *path, uint32_t flags,
                                      const opt_buffers *buffers, size_t count, size_t struct_size,
                                      size_t *loaded, opt_error *error);
OPT_API opt_status optstep_shard_share(const opt_optimizer *opt, size_t tensor, size_t *first,
                                       size_t *count, opt_error *error);
}
