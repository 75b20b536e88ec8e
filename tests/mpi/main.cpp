// Every rank runs every test. Tests use EXPECT, since a rank that left early would strand the rest.
#include "mpi/world.hpp"

using namespace optstep::test;  // NOLINT(google-build-using-namespace)

int main(int argc, char **argv) {
  const Model model = one_tensor("sgd", 3);
  const Outcome before_init = try_build(model, on(MPI_COMM_WORLD));

  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  Handle outlives(model, on(MPI_COMM_WORLD));
  MPI_Finalize();

  EXPECT_THAT(before_init, fails(OPT_ERR_ARGUMENT, "call MPI_Init first"));
  Arrays params = params_of(model);
  EXPECT_THAT(step(outlives, buffers_of(params, {})), fails(OPT_ERR_INTERNAL, "finalized"));
  return status != 0 || testing::UnitTest::GetInstance()->Failed() ? 1 : 0;
}
