/* optstep over MPI: data-parallel steps, with the optimizer's state divided among
 * the ranks. Link liboptstep-mpi (pkg-config optstep-mpi) beside liboptstep.
 *
 * Every rank holds all the parameters, the same on each, and its own batch's
 * gradient. The handle is an ordinary opt_optimizer that holds a share of the state.
 * Options, schedules, notes, resets and opt_destroy work on it as opt.h says: make
 * each change on every rank. A function of opt.h that needs the whole model refuses
 * it, and names the function here to call.
 *
 * All but opt_mpi_share are collective: every rank calls them, in the same order.
 * They succeed on every rank, or fail on every rank with the same status and
 * message and change nothing. Ranks whose calls, options, schedules or step counts
 * differ get OPT_ERR_MISMATCH. There are two exceptions:
 *
 * - A rank that cannot reach the others fails alone: it passed no usable `comm` or
 *   `opt`, or opt_mpi_build could not allocate even the first few bytes.
 * - A failure in MPI goes to the error handler that `comm` had at creation, which by
 *   default ends the job. If it returns, the status is OPT_ERR_INTERNAL, a step may
 *   be half taken, and the handle can only be destroyed.
 *
 * Only the calling thread uses MPI, so MPI_THREAD_FUNNELED is enough. */
#ifndef OPTSTEP_OPT_MPI_H
#define OPTSTEP_OPT_MPI_H

#include <mpi.h>
#include <optstep/opt.h>

#ifdef __cplusplus
extern "C" {
#endif

/* opt_builder_build for the ranks of `comm`, which must describe the same model.
 * Sparse rows and `lbfgs` are refused. `threads` may differ between ranks, and 0
 * becomes the rank's part of the CPUs that it shares with others of `comm`. The
 * handle has its own copy of `comm`, which opt_destroy frees: call that on every
 * rank, from a thread that may use MPI. */
OPT_API opt_status opt_mpi_build(const opt_builder *builder, MPI_Comm comm,
                                 const opt_option *options, size_t option_count,
                                 opt_optimizer **out, opt_error *error);

/* opt_step_tensors with the mean of the ranks' gradients, each counted `weight`
 * times: for mean losses, the rank's number of examples. The gradients of a rank
 * whose weight is 0 are not read. A gradient that some ranks lack is zero there,
 * and a tensor that has none on any rank stands still. Every rank passes `params`
 * for every tensor that is not frozen, and receives the same bits in them.
 *
 * After opt_mpi_accumulate, `grads` is NULL and `weight` is 0. */
OPT_API opt_status opt_mpi_step(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                                size_t struct_size, double weight, opt_error *error);

/* opt_accumulate of the mean that opt_mpi_step would take, with the sum of the
 * ranks' weights. Each rank keeps only its share of it. */
OPT_API opt_status opt_mpi_accumulate(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                                      size_t struct_size, double weight, opt_error *error);

/* opt_eval_tensor. Every rank receives all of `out`. */
OPT_API opt_status opt_mpi_eval(const opt_optimizer *opt, size_t tensor, const void *params,
                                void *out, opt_type type, size_t n, opt_error *error);

/* opt_save_file. The ranks write their shares into one ordinary checkpoint, so `path`
 * must be the same on all, in a folder that they share. The notes are rank 0's. */
OPT_API opt_status opt_mpi_save(const opt_optimizer *opt, const char *path,
                                const opt_buffers *buffers, size_t count, size_t struct_size,
                                opt_error *error);

/* opt_load_file, of a checkpoint from one process or any number of ranks. Each rank
 * reads its share, from the same file or from a copy of its own. */
OPT_API opt_status opt_mpi_load(opt_optimizer *opt, const char *path, uint32_t flags,
                                const opt_buffers *buffers, size_t count, size_t struct_size,
                                size_t *loaded, opt_error *error);

/* The elements of a tensor whose state this rank holds, which may be none. The
 * arrays of opt_state_at, opt_read_state and opt_write_state cover these alone. */
OPT_API opt_status opt_mpi_share(const opt_optimizer *opt, size_t tensor, size_t *first,
                                 size_t *count, opt_error *error);

#ifdef __cplusplus
}
#endif

#endif /* OPTSTEP_OPT_MPI_H */
