// Loading and unloading the library as a plug-in host does. This program does not link to it.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <optstep/opt.h>

#include <cfloat>
#include <thread>
#include <vector>

namespace {

template <class Function>
Function *find(void *library, const char *name) {
  return reinterpret_cast<Function *>(dlsym(library, name));
}

void load_step_and_unload() {
  void *library = dlopen(OPTSTEP_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr) << dlerror();
  std::vector<float> params(1 << 20);
  const std::vector<float> grads(params.size(), 1);
  const opt_option threads{"threads", 2};
  opt_optimizer *opt = nullptr;
  ASSERT_EQ(find<decltype(opt_create)>(library, "opt_create")("sgd", params.size(), &threads, 1,
                                                              &opt, nullptr),
            OPT_OK);
  EXPECT_EQ(find<decltype(opt_step)>(library, "opt_step")(opt, params.data(), grads.data(),
                                                          params.size(), nullptr),
            OPT_OK);
  EXPECT_EQ(params.back(), -1e-3F);
  find<decltype(opt_destroy)>(library, "opt_destroy")(opt);
  EXPECT_EQ(dlclose(library), 0);
}

TEST(Unload, LeavesWorkerThreadsTheirCodeAndTheHostItsDenormals) {
  ASSERT_EQ(dlopen(OPTSTEP_LIBRARY, RTLD_NOW | RTLD_NOLOAD), nullptr);
  load_step_and_unload();
  std::thread(load_step_and_unload).join();
  // OpenMP's idle workers outlive dlclose, so the library must have stayed mapped.
  EXPECT_NE(dlopen(OPTSTEP_LIBRARY, RTLD_NOW | RTLD_NOLOAD), nullptr);
  const volatile float smallest_normal = FLT_MIN;
  EXPECT_GT(smallest_normal / 2, 0);
}

}  // namespace
