// What happens to a gradient before the rule sees it: the check, the norm and clipping.
#include <cmath>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(GradientByRule);
EACH_ISA_SUITE(Gradient);

TEST_P(GradientByRule, ARefusedStepLeavesNoTrace) {
  const Model model = matrices(rule(), {{"ema_decay", 0.9}}, {}, OPT_BF16);
  Training run(model);
  Training clean(model);
  for (Training *each : {&run, &clean}) {
    if (rule() != "rprop") set_schedule(each->handle, "lr", {{"linear", 4, 1, 0.1}}).or_throw();
    each->train(1);
  }
  const State before = run.snapshot();
  for (const double bad : {kNan, kInf, -kInf, 1e20}) {
    run.grads[2].set(128, bad);
    EXPECT_THAT(run.step(),
                testing::AllOf(fails(OPT_ERR_NONFINITE, "third"), fails(OPT_ERR_NONFINITE, "128")));
    EXPECT_TRUE(same_bits(run.snapshot(), before));
  }
  run.train(2);
  clean.train(2);
  EXPECT_TRUE(same_bits(run.snapshot(), clean.snapshot()));
}

TEST_P(Gradient, ABadElementIsFoundAnywhereInEveryType) {
  for (const opt_type type : {OPT_F32, OPT_F64, OPT_BF16, OPT_F16}) {
    for (const Options &options : {Options{}, {{"clip_value", 1}}, {{"clip_norm", 1}}}) {
      Training run(one_vector("sgd", 8200, options, {}, type));
      for (const size_t index : {0, 63, 4095, 4096, 8191, 8199}) {
        run.grads[0].set(index, index % 2 == 0 ? kNan : -kInf);
        EXPECT_THAT(run.step(), fails(OPT_ERR_NONFINITE, std::to_string(index))) << name_of(type);
        run.grads[0].set(index, 0);
      }
    }
  }
}

TEST_P(Gradient, OnlyASquareThatOverflowsAfterClippingIsRefused) {
  std::vector<float> params(100);
  EXPECT_OK(Handle("sgd", 100).step(params, std::vector(100, 1e19F)));
  const std::vector<float> huge(100, 1e20F);
  EXPECT_THAT(Handle("sgd", 100).step(params, huge), fails(OPT_ERR_NONFINITE));
  EXPECT_OK(Handle("sgd", 100, {{"clip_value", 1}}).step(params, huge));
  EXPECT_OK(Handle("sgd", 100, {{"loss_scale", 1024}}).step(params, huge));
  EXPECT_THAT(try_create("sgd", 100, {{"clip_norm", 1e20}}), fails(OPT_ERR_VALUE, "clip_norm"));

  Array wide(OPT_F64, 2, 0);
  const auto step_wide = [&](const Options &options, double gradient) {
    return Handle(one_vector("sgd", 2, options, {{"lr", 1}}, OPT_F64))
        .step(wide, Array(OPT_F64, 2, gradient));
  };
  EXPECT_THAT(step_wide({}, 1e160), fails(OPT_ERR_NONFINITE));
  EXPECT_OK(step_wide({{"clip_norm", 1}}, 1e300));
  EXPECT_NEAR(wide[1], -std::sqrt(0.5), 1e-15);
  EXPECT_OK(step_wide({}, 1e150));
}

TEST_P(Gradient, UncheckedItIsNeitherRefusedNorMeasured) {
  Handle handle("sgd", 2, {{"check_finite", 0}});
  EXPECT_EQ(handle.get("grad_norm"), 0);
  std::vector<float> params(2);
  ASSERT_OK(handle.step(params, {1, NAN}));
  EXPECT_TRUE(std::isnan(params[1]));
  EXPECT_TRUE(std::isnan(handle.get("grad_norm")));
  ASSERT_OK(handle.set("clip_norm", 1));
  ASSERT_OK(handle.step(params, {3, 4}));
  EXPECT_EQ(handle.get("grad_norm"), 5);
}

TEST_P(Gradient, IsClippedByTheNormOverAllGroupsAndTypes) {
  Training run(Model{{{"a", "sgd", {{"lr", 1}}, {{"a", {9}, OPT_F32, OPT_BF16}}},
                      {"b", "sgd", {{"lr", 2}}, {{"b", {16}, OPT_F64, OPT_F64}}}},
                     {{"clip_norm", 2.5}}});
  for (const double gradient : {8.0, 0.5, 0.25, 0.0}) {
    run.params = {Array(OPT_F32, 9, 0), Array(OPT_F64, 16, 0)};
    run.grads = {Array(OPT_BF16, 9, gradient), Array(OPT_F64, 16, gradient)};
    ASSERT_OK(run.step());
    EXPECT_EQ(run.handle.get("grad_norm"), 5 * gradient);
    EXPECT_THAT(run.params[0].values(), testing::Each(-std::min(gradient, 0.5)));
    EXPECT_THAT(run.params[1].values(), testing::Each(-2 * std::min(gradient, 0.5)));
  }
}

TEST_P(Gradient, MeetsEachStageInOrderAndIsNeverWritten) {
  Handle handle("sgd", 2,
                {{"lr", 1},
                 {"loss_scale", 4},
                 {"clip_norm", 2.5},
                 {"clip_value", 1.75},
                 {"maximize", 1},
                 {"weight_decay", 0.5}});
  std::vector<float> params = {8, 8};
  const std::vector<float> grads = {12, -16};
  ASSERT_OK(handle.step(params, grads));
  // (3, -4), then (1.5, -2), (1.5, -1.75), (-1.5, 1.75) and (2.5, 5.75).
  EXPECT_THAT(params, testing::ElementsAre(5.5, 2.25));
  EXPECT_EQ(handle.get("grad_norm"), 5);
  EXPECT_THAT(grads, testing::ElementsAre(12, -16));
}

TEST_P(GradientByRule, TheRuleSeesOnlyTheClippedGradient) {
  Training clipped(matrices(rule(), {{"clip_norm", 1}, {"clip_value", 0.0625}}, {{"maximize", 1}}));
  Training by_hand(matrices(rule()));
  for (int step = 0; step < 3; ++step) {
    clipped.train(1);
    const auto factor = static_cast<float>(1 / clipped.handle.get("grad_norm"));
    by_hand.draw(step);
    for (Array &grads : by_hand.grads) {
      for (size_t i = 0; i < grads.size(); ++i) {
        grads.set(i, -std::clamp(grads[i] * factor, -0.0625, 0.0625));
      }
    }
    ASSERT_OK(by_hand.step());
  }
  EXPECT_TRUE(same_bits(clipped.progress(), by_hand.progress()));
}

}  // namespace
}  // namespace optstep::test
