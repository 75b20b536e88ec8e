// Where the OS refuses threads, every call runs on those that it does give.
#include <omp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "api/training.hpp"

namespace optstep::test {
namespace {

constexpr size_t kElements = 1 << 18;

int count_threads() {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
}

void require(bool holds, const char *what) {
  if (!holds) throw std::runtime_error(what);
}

void limit(int resource, rlim_t most) {
  rlimit limits{};
  getrlimit(resource, &limits);
  limits.rlim_cur = std::min(most, limits.rlim_max);
  require(setrlimit(resource, &limits) == 0, "setrlimit");
}

// The limit counts all threads of a user, and root is exempt. So root becomes a user of its own.
void limit_threads(rlim_t most) {
  require(geteuid() != 0 || setuid(2'000'000 + getpid()) == 0, "setuid");
  limit(RLIMIT_NPROC, most);
}

void leave_address_space(rlim_t bytes) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  limit(RLIMIT_AS, pages * getpagesize() + bytes);
}

// Creates, steps, saves and loads.
Array train(double threads) {
  Training run(one_vector("lamb", kElements, {{"threads", threads}}));
  run.train(2);
  const std::vector<uint8_t> saved = run.checkpoint();
  call(opt_load_memory, run.raw(), saved.data(), saved.size(), 0, nullptr, 0, kBuffersSize, nullptr)
      .or_throw();
  run.train(1);
  return run.params[0];
}

void train_on_eight() { require(same_bits(train(8), train(1)), "the bits differ"); }

// In a new process, since a forked one never asks for threads. Nothing may be printed.
void expect_in_new_process(const std::function<void()> &check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((check(), _exit(0)), testing::ExitedWithCode(0), testing::Eq(""));
}

TEST(ThreadLimit, OfOneLeavesTheCallerAndCanBeLifted) {
  expect_in_new_process([] {
    limit_threads(1);
    train_on_eight();
    require(count_threads() == 1, "a thread started");
    limit_threads(RLIM_INFINITY);
    train_on_eight();
    require(count_threads() == 8, "the team did not grow");
  });
}

TEST(ThreadLimit, IsUsedToTheFull) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become a user who has no other threads";
  for (const int most : {2, 3, 7, 8}) {
    expect_in_new_process([&] {
      limit_threads(most);
      train_on_eight();
      require(count_threads() == most, "threads are left unused");
    });
  }
}

TEST(ThreadLimit, HoldsForASecondCaller) {
  expect_in_new_process([] {
    train_on_eight();
    std::thread([] {
      limit_threads(1);
      train_on_eight();
    }).join();
  });
}

TEST(ThreadLimit, HoldsAfterTheHostHasShrunkTheTeam) {
  expect_in_new_process([] {
    train_on_eight();
    int team = 0;
#pragma omp parallel num_threads(2) reduction(+ : team)
    ++team;
    require(team == 2, "the host has no team");
    // libgomp now ends six workers. LLVM's runtime keeps them.
    for (int i = 0; i < 200 && count_threads() > 2; ++i) usleep(5000);
    limit_threads(1);
    train_on_eight();
  });
}

TEST(ThreadLimit, HoldsInsideARegionOfTheHosts) {
  expect_in_new_process([] {
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
#pragma omp masked
    {
      train_on_eight();
      limit_threads(1);
      train_on_eight();
    }
  });
}

TEST(ThreadLimit, OfAddressSpaceForStacks) {
  for (const char *stack : {"", "64M", " 65536 "}) {
    if (*stack != '\0') setenv("OMP_STACKSIZE", stack, 1);
    for (const rlim_t mebibytes : {2, 20, 100}) {
      expect_in_new_process([&] {
        Training run(one_vector("sgd", kElements, {{"threads", 1}}));
        Training expected(run.model);
        expected.step().or_throw();
        run.handle.set("threads", 8).or_throw();
        leave_address_space(mebibytes << 20U);
        run.step().or_throw();
        limit(RLIMIT_AS, RLIM_INFINITY);
        require(same_bits(run.params[0], expected.params[0]), "the bits differ");
      });
    }
  }
  unsetenv("OMP_STACKSIZE");
}

}  // namespace
}  // namespace optstep::test
