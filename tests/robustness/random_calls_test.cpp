#include "robustness/random_calls.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace optstep::test {
namespace {

TEST(RandomCalls, AFailedCallLeavesEveryByteAsItWas) {
  Tallies tallies;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    std::mt19937 engine(seed);
    std::vector<uint8_t> bytes(600);
    std::generate(bytes.begin(), bytes.end(), std::ref(engine));
    ASSERT_NO_THROW(make_random_calls(bytes, tallies)) << "seed " << seed;
  }
  for (const auto &[kind, tally] : tallies) {
    EXPECT_GE(tally.succeeded, 20U) << kind;
    EXPECT_GE(tally.failed, 20U) << kind;
  }
}

}  // namespace
}  // namespace optstep::test
