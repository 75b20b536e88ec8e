// Separate handles on separate threads.
#include <future>

#include "api/training.hpp"
#include "support/listing.hpp"

namespace optstep::test {
namespace {

// Everything that the library sets up on first use happens here, on several threads at once.
std::vector<Training> train_every_rule() {
  std::vector<Training> runs;
  for (const std::string &rule : stochastic_rules()) {
    runs.emplace_back(matrices(rule, {{"clip_norm", 1}, {"swa", 1}}, {}, OPT_BF16));
  }
  runs.emplace_back(one_vector("lamb", 1 << 18, {{"threads", 2}}));
  for (Training &run : runs) {
    run.train(3);
    EXPECT_THAT(run.handle.set("mistyped", 1), fails(OPT_ERR_NAME, "mistyped"));
  }
  return runs;
}

TEST(Threads, HandlesAreIndependentAndMoveBetweenThreads) {
  std::array<std::future<std::vector<Training>>, 3> threads;
  for (auto &thread : threads) thread = std::async(std::launch::async, train_every_rule);
  std::vector<Training> expected = train_every_rule();
  for (Training &run : expected) run.train(1);
  for (auto &thread : threads) {
    std::vector<Training> runs = thread.get();
    for (size_t i = 0; i < runs.size(); ++i) {
      runs[i].train(1);
      EXPECT_TRUE(same_bits(runs[i].progress(), expected[i].progress()))
          << runs[i].model.groups[0].rule;
    }
  }
}

}  // namespace
}  // namespace optstep::test
