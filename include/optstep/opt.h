/* optstep: neural-network optimizers behind a stable C ABI.
 *
 * The caller owns parameters and gradients, and one call applies an update. A handle
 * (an opt_optimizer) owns the optimizer's state, unless the caller asks to keep that
 * too. These hold for every function:
 *
 * 1. A call that fails changes nothing: no parameter, state, count or schedule.
 * 2. By default a step refuses a gradient that holds a NaN or an Inf, or an
 *    element whose square overflows after clipping. `lbfgs` asks less of a trial
 *    point: any finite gradient will do, and none is read if `loss` is not finite.
 * 3. An unknown name, a value out of range or a contradictory pair is an error
 *    that names it. No option is accepted and ignored.
 * 4. Results have the same bits for any thread count and pointer alignment, and
 *    on AVX2, AVX-512 and NEON. Kernels without FMA, as for SSE2, agree to rounding.
 * 5. The library never prints, exits or throws, uses no caller's pointer after
 *    the call (except those of opt_set_parallel_for), allocates nothing in a step
 *    that succeeds, leaves the floating-point mode as it found it, and works in a
 *    forked child.
 *
 * One handle serves one thread at a time; separate handles are independent.
 * Strings are UTF-8. Those passed in are copied, and those handed out are static
 * unless a function says otherwise.
 * Buffers must not overlap unless a function says that they may.
 *
 * A struct that may gain fields is passed with `struct_size`, the size of one
 * element, as in qsort. Zero the fields that you do not use; an initializer does so.
 *
 * Rules and options go by name. opt_rule_at and opt_option_at list them, and the
 * manual explains them. An option belongs either to a group of tensors (`lr`) or to
 * the handle as a whole (`clip_norm`). */
#ifndef OPTSTEP_OPT_H
#define OPTSTEP_OPT_H

#include <stddef.h>
#include <stdint.h>

/* On Windows these are plain functions, which suit both the DLL and the static library. */
#if defined(__GNUC__) && !defined(_WIN32)
#define OPT_API __attribute__((visibility("default")))
#else
#define OPT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Version and errors ---------------------------------------------------- */

#define OPT_VERSION_MAJOR 1
#define OPT_VERSION_MINOR 1
#define OPT_VERSION_PATCH 0

/* The version of the library that is loaded, as "major.minor.patch". */
OPT_API const char *opt_version(void);

/* Values are only ever appended. */
typedef int32_t opt_status;
enum {
  OPT_OK = 0,
  OPT_ERR_ARGUMENT = 1,    /* a NULL pointer, a wrong length, type or index, an overlap */
  OPT_ERR_NAME = 2,        /* no such rule, option, group, tensor, state, curve or note */
  OPT_ERR_VALUE = 3,       /* a value out of range, or values that contradict each other */
  OPT_ERR_NONFINITE = 4,   /* the gradient was refused */
  OPT_ERR_MEMORY = 5,      /* an allocation failed */
  OPT_ERR_SEQUENCE = 6,    /* the call is not valid at this point */
  OPT_ERR_UNSUPPORTED = 7, /* features that do not combine */
  OPT_ERR_IO = 8,          /* a file could not be read or written */
  OPT_ERR_CORRUPT = 9,     /* a checkpoint is truncated, damaged or not one at all */
  OPT_ERR_VERSION = 10,    /* a checkpoint is of a newer format */
  OPT_ERR_MISMATCH = 11,   /* a checkpoint, or another rank, describes another model */
  OPT_ERR_INTERNAL = 12    /* a fault in the library, or in MPI under it */
};

/* A few words for a status; "unknown status" for any other value. */
OPT_API const char *opt_status_string(opt_status status);

/* Receives the cause of a failure and is untouched by success. Every `error`
 * argument may be NULL. */
typedef struct {
  char message[256];
} opt_error;

/* ---- One float buffer, one rule -------------------------------------------- */

typedef struct opt_optimizer opt_optimizer;

/* Switches are 0 or 1. A name may appear once in a list. */
typedef struct {
  const char *name;
  double value;
} opt_option;

/* Creates an optimizer for `n` floats: one tensor, "params", in one group,
 * "default". `options` holds those of the rule and of the handle, in any order.
 * The state is allocated here, and never in a step. `*out` is NULL on failure. */
OPT_API opt_status opt_create(const char *rule, size_t n, const opt_option *options,
                              size_t option_count, opt_optimizer **out, opt_error *error);

/* Updates `params` in place. The gradient is unscaled, measured, clipped by norm,
 * clipped by value, negated for `maximize`, and then meets weight decay; `grads`
 * itself is never written. On a handle of several float tensors the buffers hold
 * them back to back. `grads` is NULL after opt_accumulate, and only then. */
OPT_API opt_status opt_step(opt_optimizer *opt, float *params, const float *grads, size_t n,
                            opt_error *error);

/* Sets an option of the handle, or of every group that has it. Refuses options
 * fixed at creation, and values that need state which the handle lacks. */
OPT_API opt_status opt_set(opt_optimizer *opt, const char *name, double value, opt_error *error);

/* Reads an option, before any schedule, or one of the handle's read-only figures,
 * such as `step` and `grad_norm`. Fails if groups hold different values of it. */
OPT_API opt_status opt_get(const opt_optimizer *opt, const char *name, double *value,
                           opt_error *error);

/* Writes the weights to evaluate or ship. They are a copy of `params`, except under
 * `nag`, the Schedule-Free rules and `lbfgs`, where `params` is only the point at which
 * to take the gradient. With `ema_decay` or `swa` they are averaged over the steps.
 * `out` may be `params` itself, which overwrites the point that training goes on from. */
OPT_API opt_status opt_eval_params(const opt_optimizer *opt, const float *params, float *out,
                                   size_t n, opt_error *error);

/* opt_save_file and opt_load_file without parameters or flags. */
OPT_API opt_status opt_save(const opt_optimizer *opt, const char *path, opt_error *error);
OPT_API opt_status opt_load(opt_optimizer *opt, const char *path, opt_error *error);

/* Returns state and step counts to those of a new handle, and drops any accumulated
 * gradient or unfinished step. Options, schedules and notes stay; a dynamic loss
 * scale goes back to the `loss_scale` that was last given. */
OPT_API opt_status opt_reset(opt_optimizer *opt, opt_error *error);

/* "sse2", "avx2", "avx512", "neon" or "portable": the best kernels that were built and that
 * the CPU runs, capped by OPTSTEP_ISA in the environment at creation. "" for NULL. */
OPT_API const char *opt_isa(const opt_optimizer *opt);

/* A parallel-for of the host's: it calls task(data, index) once for each index below
 * `tasks`, on any threads and in any order, and returns when all have returned. No task
 * waits for another, so it may run them one by one. It must not throw or longjmp. */
typedef void (*opt_task)(void *data, size_t index);
typedef void (*opt_parallel_for)(void *context, size_t tasks, opt_task task, void *data);

/* Runs this handle's parallel work on `run` in place of OpenMP, with the same bits. The
 * work is cut into at most `threads` tasks (1 to 1,024; the option `threads` may lower
 * that). The handle keeps `run` and `context` until it is destroyed or given others.
 * A NULL `run` goes back to OpenMP. */
OPT_API opt_status opt_set_parallel_for(opt_optimizer *opt, opt_parallel_for run, void *context,
                                        size_t threads, opt_error *error);

/* NULL is allowed. Any thread may call it. */
OPT_API void opt_destroy(opt_optimizer *opt);

/* ---- Listing rules and options --------------------------------------------- */

typedef struct {
  const char *name;
  const char *help;
} opt_rule_info;

enum {
  OPT_OPTION_INTEGER = 1,
  OPT_OPTION_CREATION_ONLY = 2,
  OPT_OPTION_READ_ONLY = 4,
  OPT_OPTION_SCHEDULABLE = 8
};

typedef struct {
  const char *name;
  const char *help;
  const char *accepted; /* the exact range in words, for float arithmetic */
  double default_value;
  double min; /* the least and greatest values accepted */
  double max;
  uint32_t flags; /* OPT_OPTION_* */
} opt_option_info;

/* The rule at `index`, or NULL past the last. */
OPT_API const opt_rule_info *opt_rule_at(size_t index);

/* An option of a group with this rule, or of the handle if `rule` is NULL.
 * NULL past the last, and for an unknown rule. */
OPT_API const opt_option_info *opt_option_at(const char *rule, size_t index);

/* ---- Describing a model ---------------------------------------------------- */

typedef int32_t opt_type;
enum {
  OPT_F32 = 0,
  OPT_F64 = 1,
  OPT_BF16 = 2,
  OPT_F16 = 3,
  OPT_OPAQUE = 4 /* only in opt_state_info: 8-bit state, in the library's own encoding */
};

typedef int32_t opt_layout;
enum { OPT_ROW_MAJOR = 0, OPT_COLUMN_MAJOR = 1 };

/* A tensor's "rows" are its contiguous slices: along the first dimension if it is
 * row-major, along the last if it is column-major. With `max_sparse_rows`, each step
 * may bring either rows or a whole gradient. */
typedef struct {
  const char *name;    /* unique, 1 to 1,024 bytes; checkpoints match by it */
  const char *group;   /* a group already added; NULL for the one added last */
  const size_t *shape; /* `rank` extents */
  size_t rank;         /* 0 (a scalar) to 8 */
  opt_type param_type; /* OPT_F64 goes with OPT_F64 alone; the rest mix freely */
  opt_type grad_type;
  opt_layout layout;
  size_t max_sparse_rows; /* the most row indices that a step may bring; 0 if dense */
} opt_tensor;

typedef struct opt_builder opt_builder;

OPT_API opt_status opt_builder_create(opt_builder **out, opt_error *error);

/* Adds a group: a rule with its own options and schedules. `name` is unique. A group
 * may stay empty, but a model needs at least one tensor. */
OPT_API opt_status opt_builder_add_group(opt_builder *builder, const char *name, const char *rule,
                                         const opt_option *options, size_t option_count,
                                         opt_error *error);

/* Adds a tensor. Tensors are numbered from 0 in the order added. */
OPT_API opt_status opt_builder_add_tensor(opt_builder *builder, const opt_tensor *tensor,
                                          size_t struct_size, opt_error *error);

/* Adds the groups and tensors that a checkpoint describes, in its order, reading only
 * its header. Build, and then load the checkpoint, to resume a model whose shapes the
 * program does not know. The groups have their saved options, `state_bits` and
 * `master_weights` among them. A file of format 1 records less: its tensors come back
 * row-major and dense, with parameters and gradients of the saved parameters' type or,
 * if none were saved, OPT_F32 or OPT_F64 as the state shows. */
OPT_API opt_status opt_builder_read_file(opt_builder *builder, const char *path, opt_error *error);
OPT_API opt_status opt_builder_read_memory(opt_builder *builder, const void *data, size_t length,
                                           opt_error *error);

/* Describes the tensor at `index`; `tensor->name` is NULL past the last. Its pointers
 * are good until the builder is changed or destroyed. */
OPT_API opt_status opt_builder_tensor_at(const opt_builder *builder, size_t index,
                                         opt_tensor *tensor, size_t struct_size, opt_error *error);

/* Creates an optimizer with these options of the handle. The builder is unchanged
 * and may build again. `*out` is NULL on failure. */
OPT_API opt_status opt_builder_build(const opt_builder *builder, const opt_option *options,
                                     size_t option_count, opt_optimizer **out, opt_error *error);

/* NULL is allowed. */
OPT_API void opt_builder_destroy(opt_builder *builder);

/* The number of the tensor with this name. */
OPT_API opt_status opt_find_tensor(const opt_optimizer *opt, const char *name, size_t *tensor,
                                   opt_error *error);

/* opt_set and opt_get for the options of one group. With a NULL `group` they are opt_set
 * and opt_get. Setting the option `frozen` freezes and thaws a group. */
OPT_API opt_status opt_group_set(opt_optimizer *opt, const char *group, const char *name,
                                 double value, opt_error *error);
OPT_API opt_status opt_group_get(const opt_optimizer *opt, const char *group, const char *name,
                                 double *value, opt_error *error);

/* ---- Stepping a model ------------------------------------------------------ */

/* One array of state in the caller's memory. */
typedef struct {
  void *data;
  size_t bytes;
} opt_state_buffer;

enum {
  /* With `rows`: `grads` has the tensor's full size, and only the listed rows are read.
   * A row that is listed twice counts once. */
  OPT_GRADS_FULL_SIZE = 1
};

/* The caller's memory for one tensor. Counts are in elements; they and the types
 * are checked against the tensor's description. A function that takes a list
 * takes one entry per tensor or, if all tensors have the same types, a single
 * entry that holds them back to back; sparse rows need an entry of their own. */
typedef struct {
  void *params;
  size_t param_count;
  const void *grads; /* NULL: no gradient, so the tensor and its step count stand still */
  size_t grad_count;
  opt_type param_type;
  opt_type grad_type;
  /* Unless `rows` is NULL, `grads` holds only these rows, one after another. They are
   * numbered from 0. Other rows and their state stand still. Duplicates are summed in
   * input order; rows that are sorted and distinct are the fastest. */
  const int64_t *rows;
  size_t row_count;
  /* Only with the option `external_state`: the arrays of opt_state_layout, in its order.
   * `state` may be NULL for a tensor that stands still; its average then does so too. If a
   * group has state, at least one of its entries must give `group_state`, and all that do
   * must give the same. A single entry for all tensors lists every tensor's arrays in
   * `state`, and every group's in `group_state`. */
  const opt_state_buffer *state;
  size_t state_count;
  const opt_state_buffer *group_state;
  size_t group_state_count;
  uint64_t flags; /* 0 or OPT_GRADS_FULL_SIZE */
} opt_buffers;

/* opt_step for any model. Tensors that stand still may have NULL `params`. Two
 * tensors that share parameter memory are refused. The handle's step count advances
 * even if no tensor has a gradient. */
OPT_API opt_status opt_step_tensors(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                                    size_t struct_size, opt_error *error);

/* The same step in parts, with the same bits, for callers who act on the norm or
 * can borrow one tensor at a time:
 *
 *   opt_measure each gradient (`params` is not read). `grad_norm` is then the norm
 *     so far, and options other than `frozen` may still be set. This may be left out
 *     if `check_finite`, `clip_norm` and `dynamic_loss_scale` are all 0.
 *   opt_update each tensor, with the gradient that was measured; it is not checked
 *     again. A tensor that is not updated stands still.
 *   opt_finish, which advances the handle's step count.
 *
 * Until the first update, opt_discard abandons the step. These calls are refused under
 * `lbfgs`, and for a `prodigy` group of several tensors, unless the group is frozen. */
OPT_API opt_status opt_measure(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                               size_t struct_size, opt_error *error);
OPT_API opt_status opt_update(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                              size_t struct_size, opt_error *error);
OPT_API opt_status opt_finish(opt_optimizer *opt, opt_error *error);

/* Adds a micro-batch's gradient to a weighted mean (`params` is not read). For
 * mean losses, `weight` is the number of examples; it is above 0 and at most 1e18.
 * A missing gradient counts as zero. The next step, whole or in parts, takes the
 * mean and clears it; that step's `grads` must be NULL. Needs the option `accumulate`.
 *
 * Each micro-batch is checked as a step's gradient is; if it is refused the mean stays.
 * Under dynamic loss scaling the call succeeds instead, and the batch's step is skipped. */
OPT_API opt_status opt_accumulate(opt_optimizer *opt, const opt_buffers *buffers, size_t count,
                                  size_t struct_size, double weight, opt_error *error);

/* Drops the accumulated gradient and what opt_measure has measured. If either
 * overflowed, a dynamic loss scale drops as for a skipped step. */
OPT_API opt_status opt_discard(opt_optimizer *opt, opt_error *error);

/* For a `tensor` argument, where a function allows it: every tensor. */
#define OPT_ALL_TENSORS SIZE_MAX

/* opt_eval_params for one tensor, or for OPT_ALL_TENSORS back to back. `params`
 * and `out` each hold `n` elements of `type`, the parameters' type. */
OPT_API opt_status opt_eval_tensor(const opt_optimizer *opt, size_t tensor, const void *params,
                                   void *out, opt_type type, size_t n, opt_error *error);

/* ---- Schedules ------------------------------------------------------------- */

/* For `restarts`, or for `steps` of a last segment whose curve needs no end:
 * "constant", "exponential", "step" or "inverse_sqrt". */
#define OPT_FOREVER UINT64_MAX

/* A stretch of a schedule. `from` and `to` are factors, so 1 is the option's own
 * value. With k steps of the segment taken and x = k / steps, the option is multiplied by:
 *
 *   "constant"      from
 *   "warmup"        from + (to - from) (k + 1) / steps, so the first is not 0
 *   "linear"        from + (to - from) x
 *   "cosine"        to + (from - to) (1 + cos(pi x)) / 2
 *   "polynomial"    to + (from - to) (1 - x)^power
 *   "exponential"   max(to, from factor^k)
 *   "step"          max(to, from factor^floor(k / period))
 *   "inverse_sqrt"  max(to, from / sqrt(1 + k / period))
 *
 * A field that the curve does not use must be 0, and only "constant" may have both
 * `from` and `to` at 0. `steps` is at most 2^53, and a segment of 0 steps is passed
 * over. After the last segment, the value at its end holds. */
typedef struct {
  const char *curve;
  uint64_t steps;
  double from;
  double to;
  double power;
  double factor; /* above 0, at most 1 */
  uint64_t period;
  uint64_t restarts; /* how many more times the segment runs; may be OPT_FOREVER */
  uint64_t growth;   /* each restart is this many times as long; 0 means 1 */
} opt_segment;

/* Replaces the schedule of `lr`, `weight_decay`, `momentum` or `beta1` in one
 * group, or with NULL in every group that has the option. No segments remove it.
 * The schedule begins when the handle has taken `start` steps, and until then its
 * first value holds; a negative `start` enters it part of the way through. It has
 * at most 1,024 segments, not all of 0 steps, and |start| is at most 2^53. */
OPT_API opt_status opt_set_schedule(opt_optimizer *opt, const char *group, const char *name,
                                    const opt_segment *segments, size_t count, size_t struct_size,
                                    int64_t start, opt_error *error);

/* opt_group_get times the schedule: the value that the next step will use. */
OPT_API opt_status opt_get_scheduled(const opt_optimizer *opt, const char *group, const char *name,
                                     double *value, opt_error *error);

/* Sets the handle's `step`, to at most 2^53, and so repositions every schedule.
 * Each tensor's own count, which bias correction uses, is its state "step". */
OPT_API opt_status opt_set_step(opt_optimizer *opt, uint64_t step, opt_error *error);

/* ---- State ----------------------------------------------------------------- */

/* The name and element count of a piece of the state of a tensor, or of its group: "step"
 * first, then other single numbers, then arrays, under torch.optim's names where it has
 * them. `*name` is NULL past the last. A copy of the weights, such as "average" or
 * "master", is listed once a step or a write fills it, and "average_lag" unless it is 0. */
OPT_API opt_status opt_state_at(const opt_optimizer *opt, size_t tensor, size_t index,
                                const char **name, size_t *count, opt_error *error);

/* Read and write all `n` elements of a piece of state as OPT_F32 or OPT_F64, however
 * it is stored. Use OPT_F64 for counts. Writing refuses NaN, Inf, a negative second
 * moment and a fractional count. */
OPT_API opt_status opt_read_state(const opt_optimizer *opt, size_t tensor, const char *name,
                                  void *out, opt_type type, size_t n, opt_error *error);
OPT_API opt_status opt_write_state(opt_optimizer *opt, size_t tensor, const char *name,
                                   const void *values, opt_type type, size_t n, opt_error *error);

/* Returns one tensor's state and step count to those of a new handle. */
OPT_API opt_status opt_reset_tensor(opt_optimizer *opt, size_t tensor, opt_error *error);

/* Call after editing the parameters of a tensor, or of OPT_ALL_TENSORS. The average
 * and a rule's own copies start again from the parameters that the handle next sees.
 * Moments and step counts stay; `lbfgs` starts its group again. Master weights need no
 * call: the next step takes up each element that was edited. */
OPT_API opt_status opt_sync_params(opt_optimizer *opt, size_t tensor, opt_error *error);

/* ---- State in the caller's memory ------------------------------------------ */

/* A handle created with the option `external_state` holds no state. The caller allocates
 * the arrays that opt_state_layout describes, has opt_init_state fill them, and passes them
 * in the opt_buffers of each call; opt_step, which has none, is refused. The results have
 * the bits of a handle that owns its state.
 *
 * The arrays are all of the state, the tensors' step counts included. Between calls they may
 * be edited, copied, or given to another handle of the same model. The handle still has its
 * options, schedules, `step`, loss scale and notes: opt_save_memory with no buffers saves
 * those, and they are restored by a load with OPT_LOAD_HANDLE_ONLY. */

typedef int32_t opt_owner;
enum { OPT_OF_TENSOR = 0, OPT_OF_GROUP = 1 };

enum {
  /* It has a value for each parameter, in the same order. */
  OPT_STATE_LIKE_PARAMS = 1
};

typedef struct {
  const char *name; /* NULL past the last */
  opt_type type;    /* a single number, such as "step", is one OPT_F64 of rank 0 */
  uint32_t flags;   /* 0 or OPT_STATE_LIKE_PARAMS */
  size_t rank;
  size_t shape[9]; /* in the tensor's layout; an OPT_OPAQUE array is a vector of bytes */
  size_t bytes;    /* with no padding. Align the array for its type, or to 2 if OPT_OPAQUE */
} opt_state_info;

/* Describes the array at `index` of a tensor's state, or of its group's. The layout changes
 * only with the tensor's shape, or when a load brings other options. */
OPT_API opt_status opt_state_layout(const opt_optimizer *opt, size_t tensor, opt_owner owner,
                                    size_t index, opt_state_info *info, size_t struct_size,
                                    opt_error *error);

/* Writes the initial values to `buffers->state` and `buffers->group_state`. One may be NULL. */
OPT_API opt_status opt_init_state(const opt_optimizer *opt, size_t tensor,
                                  const opt_buffers *buffers, size_t struct_size, opt_error *error);

/* Lends the handle the state of one tensor, or of OPT_ALL_TENSORS, runs `call`, and returns
 * its status. Call from there the functions that use state but take no opt_buffers: those
 * that evaluate, list, read, write, reset and sync, and opt_finish if the handle averages and
 * a tensor stood still. `call` may not step, save, load, change the model or destroy the
 * handle. */
typedef opt_status (*opt_callback)(opt_optimizer *opt, void *context, opt_error *error);
OPT_API opt_status opt_with_state(opt_optimizer *opt, size_t tensor, const opt_buffers *buffers,
                                  size_t count, size_t struct_size, opt_callback call,
                                  void *context, opt_error *error);

/* ---- Changing the model ---------------------------------------------------- */

/* These leave the state of other tensors where it is, and keep options, schedules and notes.
 * They are refused during a step in parts, and on a handle that is sharded. */

/* As the builder's functions. New tensors take the next numbers, and start from step 0. */
OPT_API opt_status opt_add_group(opt_optimizer *opt, const char *name, const char *rule,
                                 const opt_option *options, size_t option_count, opt_error *error);
OPT_API opt_status opt_add_tensors(opt_optimizer *opt, const opt_tensor *tensors, size_t count,
                                   size_t struct_size, opt_error *error);

/* At least one tensor must remain. Those that do are numbered again from 0, in their order. */
OPT_API opt_status opt_remove_tensors(opt_optimizer *opt, const size_t *tensors, size_t count,
                                      opt_error *error);

/* The group must be empty. */
OPT_API opt_status opt_remove_group(opt_optimizer *opt, const char *name, opt_error *error);

/* Gives a tensor `row_count` rows. Row i takes the state of the old row sources[i], or fresh
 * state if that is -1, so one call clones, splits, prunes and grows. Step counts stay.
 *
 * The caller first arranges the parameters itself, and passes the new ones as `after->params`:
 * a fresh row's copies of the weights, such as its average, start from them. With
 * `external_state`, `before->state` is read and `after->state` is written; a handle built for
 * the new shape gives its layout. An entry that is not needed may be NULL. Refused while the
 * tensor has an accumulated gradient. */
OPT_API opt_status opt_remap_rows(opt_optimizer *opt, size_t tensor, const int64_t *sources,
                                  size_t row_count, const opt_buffers *before,
                                  const opt_buffers *after, size_t struct_size, opt_error *error);

/* ---- Checkpoints ----------------------------------------------------------- */

/* Keeps a string of the caller's (the epoch, a data position) with the handle and
 * in its checkpoints. `key` has 1 to 1,024 bytes and `value` at most 2^20. A NULL
 * `value` removes the note. */
OPT_API opt_status opt_set_note(opt_optimizer *opt, const char *key, const char *value,
                                opt_error *error);

/* Copies a note and its terminator to `out`, and sets `*length` to the bytes that
 * this takes. With a NULL `out` it only sets `*length`. */
OPT_API opt_status opt_get_note(const opt_optimizer *opt, const char *key, char *out,
                                size_t capacity, size_t *length, opt_error *error);

/* Writes a safetensors file with all that a bit-exact resume needs and, unless
 * `count` is 0, the parameters in `buffers` (`grads` is not read). The file is
 * replaced atomically: a kill or a full disk leaves the previous one whole. Saving
 * and loading are refused during a step in parts. With `external_state`, `buffers`
 * holds the state of every tensor, and the parameters of all or of none. */
OPT_API opt_status opt_save_file(const opt_optimizer *opt, const char *path,
                                 const opt_buffers *buffers, size_t count, size_t struct_size,
                                 opt_error *error);

/* The same bytes, to `out`; `*length` is how many. With a NULL `out` it only sets
 * `*length`. With `external_state` and a `count` of 0, it saves the handle alone, without
 * state; that is refused while a gradient is accumulated. */
OPT_API opt_status opt_save_memory(const opt_optimizer *opt, void *out, size_t capacity,
                                   size_t *length, const opt_buffers *buffers, size_t count,
                                   size_t struct_size, opt_error *error);

enum {
  /* Take the tensors' state alone, and their parameters if asked for. The handle
   * keeps its options, schedules, step count and notes. */
  OPT_LOAD_STATE_ONLY = 1,
  /* Take the tensors whose name, shape and rule match; at least one must. The rest
   * keep what state the loaded options still use. Without this flag, any difference
   * is an error. */
  OPT_LOAD_MATCHING = 2,
  /* Take the options, schedules, step count and notes alone, and no tensor's state. */
  OPT_LOAD_HANDLE_ONLY = 4
};

/* Restores state, counts, options, schedules and notes and, unless `count` is 0,
 * writes the saved parameters to `buffers`. The file's options replace the handle's,
 * `lr` included. The handle keeps only `threads`, `check_finite`, `accumulate`,
 * `external_state`, `state_bits`, `master_weights`, `stack_dims` and `outputs_last`.
 * With `external_state`, the state is written to the arrays in `buffers`. `flags` is 0,
 * or those above or'ed together. Everything is verified before anything changes.
 * `loaded`, unless NULL, receives the number of tensors taken. */
OPT_API opt_status opt_load_file(opt_optimizer *opt, const char *path, uint32_t flags,
                                 const opt_buffers *buffers, size_t count, size_t struct_size,
                                 size_t *loaded, opt_error *error);
OPT_API opt_status opt_load_memory(opt_optimizer *opt, const void *data, size_t length,
                                   uint32_t flags, const opt_buffers *buffers, size_t count,
                                   size_t struct_size, size_t *loaded, opt_error *error);

#ifdef __cplusplus
}
#endif

#endif /* OPTSTEP_OPT_H */
