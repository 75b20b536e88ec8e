// A save or a load survives the failure of any allocation.
#include <unistd.h>

#include <filesystem>

#include "checkpoint/trainer.hpp"
#include "robustness/allocator.hpp"

namespace optstep::test {
namespace {

// Fails each allocation in turn, first alone and then with all that follow it.
void expect_survival(const std::function<opt_status()> &function,
                     const std::function<bool()> &is_unchanged) {
  opt_status status = OPT_OK;
  const std::function<void()> action = [&] { status = function(); };
  for (size_t first = 0;; ++first) {
    for (const size_t last : {first, SIZE_MAX}) {
      if (count_allocations(action, first, last) <= first) {
        EXPECT_EQ(status, OPT_OK);
        EXPECT_FALSE(is_unchanged());
        return;
      }
      ASSERT_EQ(status, OPT_ERR_MEMORY) << "allocation " << first;
      ASSERT_TRUE(is_unchanged()) << "allocation " << first;
    }
  }
}

TEST(AllocationFailure, InASave) {
  std::string directory = testing::TempDir() + "optstep-XXXXXX";
  ASSERT_NE(mkdtemp(directory.data()), nullptr);
  const std::string path = directory + "/run";
  const Trainer run = varied_run();
  expect_survival([&] { return opt_save(run.raw(), path.c_str(), nullptr); },
                  [&] { return std::filesystem::is_empty(directory); });
  std::filesystem::remove_all(directory);
}

TEST(AllocationFailure, InALoad) {
  const std::string bytes = varied_run().save();
  for (const uint32_t flags : {0, OPT_LOAD_STATE_ONLY | OPT_LOAD_MATCHING}) {
    Model model = varied_model();
    if (flags != 0) model.groups[0].tensors.push_back({"new", {3}});
    Trainer handle(model);
    const std::string before = handle.train(1).save();
    expect_survival(
        [&] {
          return opt_load_memory(handle.raw(), bytes.data(), bytes.size(), flags,
                                 handle.list().data(), handle.list().size(), sizeof(opt_buffers),
                                 nullptr, nullptr);
        },
        [&] { return handle.save() == before; });
  }
}

}  // namespace
}  // namespace optstep::test
