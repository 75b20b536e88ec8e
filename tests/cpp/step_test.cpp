// The wrapper adds nothing to a step: no bit and no allocation.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <optstep/opt.hpp>

#include "robustness/allocator.hpp"

namespace {

std::vector<float> wave(float frequency) {
  std::vector<float> values(1001);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::sin(frequency * static_cast<float>(i));
  }
  return values;
}

TEST(CppStep, GivesTheBitsOfC) {
  const opt_option options[] = {{"lr", 0.03}, {"weight_decay", 0.1}, {"clip_norm", 2}};
  for (const opt_rule_info &rule : optstep::rules()) {
    const std::string_view name = rule.name;
    if (name == "muon" || name == "normuon") continue;  // They refuse a flat buffer.
    if (name == "lbfgs") continue;                      // It refuses clipping.
    SCOPED_TRACE(rule.name);
    std::vector<float> in_c = wave(1);
    std::vector<float> in_cpp = in_c;
    opt_optimizer *c = nullptr;
    ASSERT_EQ(opt_create(rule.name, in_c.size(), options, 3, &c, nullptr), OPT_OK);
    optstep::Optimizer cpp(rule.name, in_cpp.size(), options);
    for (const float frequency : {2.0F, 3.0F, 4.0F}) {
      const std::vector<float> grads = wave(frequency);
      EXPECT_EQ(opt_step(c, in_c.data(), grads.data(), in_c.size(), nullptr), OPT_OK);
      cpp.step(in_cpp, grads);
    }
    opt_destroy(c);
    EXPECT_NE(in_cpp, wave(1));
    EXPECT_EQ(std::memcmp(in_c.data(), in_cpp.data(), in_c.size() * sizeof(float)), 0);
  }
}

TEST(CppStep, AllocatesNothing) {
  std::vector<float> params = wave(1);
  const std::vector<float> grads = wave(2);
  optstep::Optimizer opt("adamw", params.size(), {{"accumulate", 1}});
  using optstep::test::count_allocations;
  ASSERT_GT(count_allocations([] { return optstep::rules(); }), 0U) << "nothing is being counted";

  const std::size_t allocations = count_allocations([&] {
    opt.set("loss_scale", opt.get("loss_scale"));
    opt.step(params, grads);
    opt.step_tensors({optstep::buffers(params, grads)});
    opt.measure(0, optstep::grads_only(grads));
    opt.update(0, optstep::buffers(params, grads));
    opt.finish();
    opt.accumulate({optstep::grads_only(grads)});
    opt.step_tensors({optstep::params_only(params)});
  });
  EXPECT_EQ(allocations, 0U);
}

}  // namespace
