/* The data-parallel AdamW steps that tests/peers/sharded.py times. Any failure ends the job. */
#include <optstep/opt_mpi.h>
#include <stdio.h>

static opt_error error;
static int rank, ranks;

static void check(opt_status status) {
  if (status == OPT_OK) return;
  fprintf(stderr, "%s\n", error.message);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int start(void) {
  int provided;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  return rank;
}

void finish(void) { MPI_Finalize(); }

/* Also a barrier. */
double largest(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

opt_optimizer *create_sharded(size_t n) {
  const opt_tensor tensor = {.name = "params", .shape = &n, .rank = 1};
  const opt_option threads = {"threads", 1};
  opt_builder *builder;
  opt_optimizer *opt;
  check(opt_builder_create(&builder, &error));
  check(opt_builder_add_group(builder, "all", "adamw", nullptr, 0, &error));
  check(opt_builder_add_tensor(builder, &tensor, sizeof tensor, &error));
  check(opt_mpi_build(builder, MPI_COMM_WORLD, &threads, 1, &opt, &error));
  opt_builder_destroy(builder);
  return opt;
}

/* The loss scale turns the ranks' sum into their mean, with no pass of its own. */
opt_optimizer *create_plain(size_t n) {
  const opt_option options[] = {{"threads", 1}, {"loss_scale", ranks}};
  opt_optimizer *opt;
  check(opt_create("adamw", n, options, 2, &opt, &error));
  return opt;
}

void destroy(opt_optimizer *opt) { opt_destroy(opt); }

void step_sharded(opt_optimizer *opt, float *params, const float *grads, size_t n) {
  const opt_buffers buffers = {params, n, grads, n};
  check(opt_mpi_step(opt, &buffers, 1, sizeof buffers, 1, &error));
}

void step_all_reduce(opt_optimizer *opt, float *params, float *grads, size_t n) {
  MPI_Allreduce(MPI_IN_PLACE, grads, (int)n, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  check(opt_step(opt, params, grads, n, &error));
}

/* Sharding by hand, on MPI's own collectives. `opt` is for one rank's part of n. */
void step_reduce_scatter(opt_optimizer *opt, float *params, float *grads, size_t n) {
  const size_t part = n / ranks;
  MPI_Reduce_scatter_block(MPI_IN_PLACE, grads, (int)part, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  check(opt_step(opt, params + rank * part, grads, part, &error));
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, params, (int)part, MPI_FLOAT, MPI_COMM_WORLD);
}
