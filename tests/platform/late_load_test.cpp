// A host that forks first and loads the library afterwards. This program does not link to it.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <optstep/opt.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <vector>

namespace {

constexpr int kFailed = 100;

template <class Function>
Function *find(const char *path, const char *name) {
  return reinterpret_cast<Function *>(dlsym(dlopen(path, RTLD_NOW | RTLD_LOCAL), name));
}

// What `work` returns in a child, or kFailed if the child hangs or dies.
int in_a_child(const std::function<int()> &work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work());
  }
  int status = -1;
  const bool ended = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
  return ended ? WEXITSTATUS(status) : kFailed;
}

int count_threads() {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
}

// Returns how many threads that started.
int load_and_step() {
  const auto create = find<decltype(opt_create)>(OPTSTEP_LIBRARY, "opt_create");
  const auto step = find<decltype(opt_step)>(OPTSTEP_LIBRARY, "opt_step");
  const int before = count_threads();
  std::vector<float> params(1 << 20);
  const std::vector<float> grads(params.size(), 1);
  const opt_option options[] = {{"threads", 2}, {"lr", 0.5}};
  opt_optimizer *opt = nullptr;
  const bool stepped = create("sgd", params.size(), options, 2, &opt, nullptr) == OPT_OK &&
                       step(opt, params.data(), grads.data(), params.size(), nullptr) == OPT_OK;
  return stepped && params.back() == -0.5F ? count_threads() - before : kFailed;
}

TEST(LoadedAfterAFork, StepsAloneIfTheParentUsedOpenMP) {
  for (const char *name : {"host", "a) 1 2 3 (b"}) {
    const auto host = [&] {
      prctl(PR_SET_NAME, name);
      return find<int()>(OPENMP_PLUGIN, "use_openmp")() == 2 ? in_a_child(load_and_step) : kFailed;
    };
    EXPECT_EQ(in_a_child(host), 0) << name;
  }
}

TEST(LoadedAfterAFork, HasThreadsIfItBringsOpenMP) { EXPECT_EQ(in_a_child(load_and_step), 1); }

}  // namespace
