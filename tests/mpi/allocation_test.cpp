// Our side of a sharded step allocates nothing, and one rank's lack of memory fails every rank.
#include <cmath>
#include <filesystem>

#include "mpi/world.hpp"
#include "robustness/allocator.hpp"
#include "support/listing.hpp"

namespace optstep::test {
namespace {

constexpr size_t kEntry = sizeof(opt_buffers);

TEST(Allocation, NoStepAllocates) {
  const opt_segment decay{"cosine", 9, 1, 0};
  for (const std::string &rule : stochastic_rules()) {
    const Model model = mixed_sizes(
        rule, {{"master_weights", 1}},
        {{"clip_norm", 1}, {"ema_decay", 0.9}, {"accumulate", 1}, {"dynamic_loss_scale", 1}},
        OPT_BF16, OPT_F16);
    Arrays params = params_of(model);
    Arrays grads = grads_of(model, 0);
    const std::vector<opt_buffers> given = buffers_of(params, grads);
    const std::vector<opt_buffers> without_grads = buffers_of(params, {});
    const Handle handle(model, in_pieces());
    opt_optimizer *opt = handle.raw();
    EXPECT_OK(call(opt_set_schedule, opt, nullptr, "weight_decay", &decay, 1, sizeof decay, 0));
    const std::function<void()> steps = [&] {
      opt_mpi_step(opt, given.data(), given.size(), kEntry, 1, nullptr);
      opt_mpi_accumulate(opt, given.data(), given.size(), kEntry, 1, nullptr);
      opt_mpi_step(opt, without_grads.data(), given.size(), kEntry, 0, nullptr);
    };
    EXPECT_EQ(count_allocations(steps), 0U) << rule;
    if (is_last()) grads[0].set(0, INFINITY);
    EXPECT_EQ(count_allocations(steps), 0U) << rule << ", skipped";
    EXPECT_EQ(handle.get("step"), 2) << rule;
    EXPECT_EQ(handle.get("loss_scale"), 65536 / 4) << rule;
  }
}

// Fails each allocation of `function` on one rank in turn, and calls `check` after each failure.
void fail_each_allocation(int on_rank, const std::function<opt_status()> &function,
                          const std::function<void()> &check) {
  opt_status status = OPT_OK;
  const std::function<void()> action = [&] { status = function(); };
  for (size_t number = 0;; ++number) {
    const size_t refused = rank() == on_rank ? number : SIZE_MAX;
    bool was_refused = count_allocations(action, refused, refused) > refused;
    MPI_Bcast(&was_refused, 1, MPI_C_BOOL, on_rank, MPI_COMM_WORLD);
    SCOPED_TRACE(testing::Message() << "allocation " << number << " of rank " << on_rank);
    EXPECT_EQ(status, was_refused ? OPT_ERR_MEMORY : OPT_OK);
    if (!was_refused) {
      EXPECT_GT(number, 0U);
      return;
    }
    check();
  }
}

using AllocationFailure = InSharedFolder;

TEST_F(AllocationFailure, InCheckpoints) {
  const Model model = one_tensor("adam", 9001);
  const std::string path = folder + "/checkpoint";
  Arrays params = params_of(model);
  const opt_buffers entry = buffers_of(params, {})[0];
  Handle handle(model, in_pieces());
  for (const int on_rank : {0, ranks() - 1}) {
    fail_each_allocation(
        on_rank,
        [&] { return opt_mpi_save(handle.raw(), path.c_str(), &entry, 1, kEntry, nullptr); },
        [&] {
          MPI_Barrier(MPI_COMM_WORLD);
          EXPECT_TRUE(std::filesystem::is_empty(folder));
        });

    EXPECT_OK(step(handle, buffers_of(params, grads_of(model, 0))));
    const State state = handle.state();
    const Array stepped = params[0];
    fail_each_allocation(
        on_rank,
        [&] {
          return opt_mpi_load(handle.raw(), path.c_str(), 0, &entry, 1, kEntry, nullptr, nullptr);
        },
        [&] { EXPECT_TRUE(same_bits(handle.state(), state) && same_bits(params[0], stepped)); });
    if (rank() == 0) std::filesystem::remove(path);
  }
}

}  // namespace
}  // namespace optstep::test
