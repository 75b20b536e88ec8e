/* The shortest sharded run. Each rank pulls w towards its own number, so w ends at their mean. */
#include <optstep/opt_mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int provided, rank;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  float w = 0, g = 0;
  const size_t n = 1;
  const opt_tensor tensor = {.name = "w", .shape = &n, .rank = 1};
  const opt_buffers buffers = {.params = &w, .param_count = n, .grads = &g, .grad_count = n};
  const opt_option lr = {"lr", 0.5};
  opt_builder *builder = NULL;
  opt_optimizer *opt = NULL;
  opt_error error;
  int failed = opt_builder_create(&builder, &error) ||
               opt_builder_add_group(builder, "all", "sgd", &lr, 1, &error) ||
               opt_builder_add_tensor(builder, &tensor, sizeof tensor, &error) ||
               opt_mpi_build(builder, MPI_COMM_WORLD, NULL, 0, &opt, &error);

  for (int step = 0; step < 20 && !failed; ++step) {
    g = w - (float)rank; /* of this rank's batch, which has one example */
    failed = opt_mpi_step(opt, &buffers, 1, sizeof buffers, 1, &error);
  }
  if (failed) fprintf(stderr, "%s\n", error.message);
  if (!failed && rank == 0) printf("w = %.2f\n", w);

  opt_destroy(opt);
  opt_builder_destroy(builder);
  MPI_Finalize();
  return failed;
}
