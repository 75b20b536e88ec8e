// Sharing work on a pool that the host lends.
#include "platform/team.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <thread>
#include <vector>

namespace optstep {
namespace {

using Task = void (*)(void *, std::size_t);
constexpr std::size_t kPlenty = std::size_t{1} << 24U;

bool rounds_up() {
  const volatile float tiny = 1e-20F;
  const volatile float sum = 1 + tiny;
  return sum > 1;
}

// Both pools record each call's number of tasks.
void run_backwards(void *calls, std::size_t tasks, Task task, void *data) {
  static_cast<std::vector<std::size_t> *>(calls)->push_back(tasks);
  while (tasks-- > 0) task(data, tasks);
}

void run_on_threads_that_round_up(void *calls, std::size_t tasks, Task task, void *data) {
  static_cast<std::vector<std::size_t> *>(calls)->push_back(tasks);
  std::vector<std::thread> threads;
  threads.reserve(tasks);
  for (std::size_t i = 0; i < tasks; ++i) {
    threads.emplace_back([=] {
      std::fesetround(FE_UPWARD);
      task(data, i);
      EXPECT_TRUE(rounds_up());
    });
  }
  for (std::thread &thread : threads) thread.join();
}

void expect_each_item_once(const Team &team, std::size_t items, std::size_t elements) {
  std::vector<int> visits(items);
  team.share(items, elements, [&](std::size_t begin, std::size_t end) {
    EXPECT_FALSE(rounds_up());
    for (std::size_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
}

TEST(HostPool, GetsAsManyTasksAsThreadsLimitItemsAndWorkAllow) {
  for (const auto run : {run_backwards, run_on_threads_that_round_up}) {
    std::vector<std::size_t> calls;
    const ParallelFor pool{run, &calls, 5};
    expect_each_item_once(Team(&pool, 0), 101, kPlenty);
    expect_each_item_once(Team(&pool, 9), 101, kPlenty);
    expect_each_item_once(Team(&pool, 4), 101, kPlenty);
    expect_each_item_once(Team(&pool, 0), 3, kPlenty);
    expect_each_item_once(Team(&pool, 0), 101, 2 * Team::kMinShare);
    EXPECT_EQ(calls, (std::vector<std::size_t>{5, 5, 4, 3, 2}));
  }
}

TEST(HostPool, IsNotCalledForOneTask) {
  std::vector<std::size_t> calls;
  const ParallelFor pool{run_backwards, &calls, 5};
  const ParallelFor narrow{run_backwards, &calls, 1};
  expect_each_item_once(Team(&pool, 0), 101, Team::kMinShare);
  expect_each_item_once(Team(&pool, 0), 1, kPlenty);
  expect_each_item_once(Team(&pool, 1), 101, kPlenty);
  expect_each_item_once(Team(&narrow, 0), 101, kPlenty);
  EXPECT_TRUE(calls.empty());
}

TEST(HostPool, NullMeansTheUsualTeam) {
  EXPECT_EQ(Team(nullptr, 3).size(), Team(3).size());
  expect_each_item_once(Team(nullptr, 3), 101, kPlenty);
}

}  // namespace
}  // namespace optstep
