// What each rank gets of the state and of the machine.
#include <sched.h>

#include <algorithm>

#include "mpi/world.hpp"

namespace optstep::test {
namespace {

double sum_over_ranks(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return value;
}

size_t share_of(const Handle &handle, size_t tensor) {
  size_t first = 0;
  size_t count = 0;
  EXPECT_OK(call(opt_mpi_share, handle.raw(), tensor, &first, &count));
  return count;
}

TEST(Share, IsAnEvenPartOfTheStateThoughGroupsDiffer) {
  const Model model{
      {{"two slots", "adam", {}, {{"a", {1'000'003}}}}, {"none", "sgd", {}, {{"b", {2'000'003}}}}}};
  const double whole = Handle(model).get("state_bytes");
  const double own = Handle(model, on(MPI_COMM_WORLD)).get("state_bytes");
  EXPECT_EQ(sum_over_ranks(own), whole);
  EXPECT_NEAR(own, whole / ranks(), 0.02 * whole);
}

TEST(Share, KeepsTensorsWholeWhereTheRuleNeedsAndEvensOutWithTheRest) {
  const Model model{{{"cut", "adam", {}, {{"a", {900'001}}}},
                     {"whole", "lamb", {}, {{"b", {300, 700}}, {"c", {50'001}}}}}};
  const Handle handle(model, on(MPI_COMM_WORLD));
  EXPECT_THAT(share_of(handle, 1), testing::AnyOf(0, 210'000));
  EXPECT_THAT(share_of(handle, 2), testing::AnyOf(0, 50'001));
  const double own = share_of(handle, 0) + share_of(handle, 1) + share_of(handle, 2);
  EXPECT_EQ(sum_over_ranks(own), 1'160'002);
  EXPECT_NEAR(own, 1'160'002.0 / ranks(), 4096 * ranks());
}

TEST(Share, RanksOfOneMachineDivideItsCpus) {
  cpu_set_t allowed;
  EXPECT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  const auto part =
      testing::AllOf(testing::Ge(1), testing::Le(std::max(1, CPU_COUNT(&allowed) / ranks())));
  Handle handle(one_tensor("sgd", 5), on(MPI_COMM_WORLD));
  EXPECT_THAT(handle.get("threads"), part);
  EXPECT_OK(handle.set("threads", 9));
  EXPECT_EQ(handle.get("threads"), 9);
  EXPECT_OK(handle.set("threads", 0));
  EXPECT_THAT(handle.get("threads"), part);
}

}  // namespace
}  // namespace optstep::test
