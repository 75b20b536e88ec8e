// The step in parts: opt_measure, opt_update, opt_finish and opt_discard.
#include <cmath>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(PartsByRule);

TEST_P(PartsByRule, GiveTheBitsOfTheWholeStepInAnyOrder) {
  Model model = matrices(rule(), {{"clip_norm", 1}, {"ema_decay", 0.9}}, {}, OPT_BF16);
  model.groups[0].tensors[1] = {"long", {3, 3000}};
  if (rule() == "prodigy") model.groups[0].tensors.resize(1);
  model.groups.push_back({"rest", "adam", {}, {{"wide", {7}, OPT_F64, OPT_F64}, {"b", {11}}}});
  Training whole(model);
  Training forwards(model);
  Training backwards(model);
  for (int step = 0; step < 3; ++step) {
    whole.train(1);
    forwards.grads = backwards.grads = whole.grads;
    ASSERT_OK(forwards.step_in_parts(forwards.buffers()));
    for (size_t i = whole.tensors.size(); i-- > 0;) ASSERT_OK(backwards.measure(i));
    for (size_t i = whole.tensors.size(); i-- > 0;) ASSERT_OK(backwards.update(i));
    ASSERT_OK(backwards.finish());
  }
  EXPECT_TRUE(same_bits(forwards.snapshot(), whole.snapshot()));
  EXPECT_TRUE(same_bits(backwards.snapshot(), whole.snapshot()));
}

TEST(Parts, ProdigyIsRefusedWhileTheStepCanStillBeDiscarded) {
  Model model = matrices("prodigy");
  model.groups.insert(model.groups.begin(), {"head", "sgd", {}, {{"head", {4}}}});
  Training run(model);
  const State before = run.progress();
  EXPECT_THAT(run.step_in_parts(run.buffers()), fails(OPT_ERR_UNSUPPORTED, "prodigy"));
  EXPECT_OK(call(opt_discard, run.raw()));
  EXPECT_TRUE(same_bits(run.progress(), before));
}

TEST(Parts, ADivergingIterationIsRefusedAsInAWholeStep) {
  Training run(matrices("normuon"));
  const State before = run.progress();
  ASSERT_OK(run.handle.set("ns_b", -1.5));
  EXPECT_THAT(run.step(), fails(OPT_ERR_VALUE, "diverges with ns_a 3.4445, ns_b -1.5"));
  EXPECT_THAT(run.step_in_parts(run.buffers()), fails(OPT_ERR_VALUE, "diverges"));
  EXPECT_OK(call(opt_discard, run.raw()));
  EXPECT_TRUE(same_bits(run.progress(), before));
  ASSERT_OK(run.handle.set("ns_a", 2));
  ASSERT_OK(run.handle.set("ns_c", 0.5));
  EXPECT_OK(run.step());
}

TEST(Parts, SkippedIsOfThisStepOnceItIsDecided) {
  Training run(one_vector("adam", 3, {{"dynamic_loss_scale", 1}}));
  run.grads[0].set(1, INFINITY);
  ASSERT_OK(run.step());
  ASSERT_EQ(run.handle.get("skipped"), 1);
  run.draw(0);
  ASSERT_OK(run.measure(0));
  ASSERT_OK(run.update(0));
  EXPECT_EQ(run.handle.get("skipped"), 0);
}

TEST(Parts, TheCheckIsUnderTheLossScaleOfTheUpdate) {
  for (const auto &[measured, updated] : {std::pair{1e18, 1.0}, {1.0, 1e18}}) {
    Training run(one_vector("adam", 3, {{"loss_scale", measured}}));
    run.grads[0].set(1, 1e30);
    ASSERT_OK(run.measure(0));
    ASSERT_OK(run.handle.set("loss_scale", updated));
    EXPECT_THAT(run.update(0), updated == 1 ? fails(OPT_ERR_NONFINITE, "overflows") : succeeds());
  }
}

TEST(Parts, TheNormOfAllHasTheBitsOfTheWholeStepInAnyOrder) {
  Model model{{{"all", "sgd"}}};
  for (int i = 0; i < 300; ++i)
    model.groups[0].tensors.push_back({std::to_string(i), {3}, OPT_F64, OPT_F64});
  Training whole(model);
  Training backwards(model);
  whole.draw(1, 0.1);
  backwards.draw(1, 0.1);
  ASSERT_OK(whole.step());
  for (size_t i = 300; i-- > 0;) ASSERT_OK(backwards.measure(i));
  EXPECT_EQ(backwards.handle.get("grad_norm"), whole.handle.get("grad_norm"));
}

TEST(Parts, TheCallerMayActOnTheNormSoFar) {
  Training run(Model{{{"all", "sgd", {}, {{"a", {9}}, {"b", {16}}}}}});
  run.params = {Array(OPT_F32, 9, 0), Array(OPT_F32, 16, 0)};
  run.grads = {Array(OPT_F32, 9, 1), Array(OPT_F32, 16, 1)};
  opt_buffers entry = run.buffers()[0];
  entry.params = nullptr;
  entry.param_count = 0;
  ASSERT_OK(call(opt_measure, run.raw(), 0, &entry, kBuffersSize));
  EXPECT_EQ(run.handle.get("grad_norm"), 3);
  ASSERT_OK(run.measure(1));
  EXPECT_EQ(run.handle.get("grad_norm"), 5);
  ASSERT_OK(run.handle.set("clip_norm", 2.5));
  ASSERT_OK(run.handle.set("lr", 4));
  ASSERT_OK(run.update(0));
  ASSERT_OK(run.update(1));
  EXPECT_EQ(run.handle.get("step"), 0);
  ASSERT_OK(run.finish());
  EXPECT_EQ(run.handle.get("step"), 1);
  EXPECT_THAT(join(run.params).values(), testing::Each(-2));
}

TEST(Parts, MeasuringIsOptionalOnlyWhenNothingNeedsIt) {
  Training run(matrices("adam", {{"check_finite", 0}, {"clip_value", 0.5}, {"loss_scale", 2}}));
  Training whole(run.model);
  for (size_t i = 0; i < 3; ++i) ASSERT_OK(run.update(i));
  ASSERT_OK(run.finish());
  whole.train(1);
  EXPECT_TRUE(same_bits(run.snapshot(), whole.snapshot()));

  for (const Options &options : {Options{},
                                 {{"check_finite", 0}, {"clip_norm", 1}},
                                 {{"check_finite", 0}, {"dynamic_loss_scale", 1}}}) {
    EXPECT_THAT(Training(matrices("adam", options)).update(0), fails(OPT_ERR_SEQUENCE, "measure"));
  }
}

TEST(Parts, ATensorLeftOutStandsStill) {
  Training run(matrices("adam", {{"clip_norm", 1}}));
  Training whole(run.model);
  ASSERT_OK(run.measure(1));
  ASSERT_OK(run.update(1));
  ASSERT_OK(run.finish());
  ASSERT_OK(run.step_in_parts({run.buffers()[0], {}, {}}));
  ASSERT_OK(whole.handle.step({{}, whole.buffers()[1], {}}));
  ASSERT_OK(whole.handle.step({whole.buffers()[0], {}, {}}));
  EXPECT_TRUE(same_bits(run.snapshot(), whole.snapshot()));
}

TEST(Parts, ATensorThatIsOnlyMeasuredStandsStill) {
  Training run(matrices("adam"));
  const State before = run.tensor_progress(0);
  ASSERT_OK(run.measure(0));
  ASSERT_OK(run.finish());
  EXPECT_TRUE(same_bits(run.tensor_progress(0), before));
  EXPECT_GT(run.handle.get("grad_norm"), 0);
  EXPECT_EQ(run.handle.get("step"), 1);
}

TEST(Parts, ACallOutOfTurnIsRefusedAndTheStepGoesOn) {
  Training run(matrices("adam", {{"clip_norm", 1}, {"accumulate", 1}}));
  Training whole(run.model);
  const auto out_of_turn = fails(OPT_ERR_SEQUENCE);
  EXPECT_THAT(run.finish(), out_of_turn);
  for (size_t i = 0; i < 2; ++i) ASSERT_OK(run.measure(i));
  EXPECT_THAT(run.measure(0), out_of_turn);
  EXPECT_THAT(run.step(), out_of_turn);
  EXPECT_THAT(run.accumulate(), out_of_turn);
  ASSERT_OK(run.update(0));
  EXPECT_THAT(run.update(0), out_of_turn);
  EXPECT_THAT(run.measure(2), out_of_turn);
  EXPECT_THAT(run.update(2), out_of_turn);
  EXPECT_THAT(run.handle.set("lr", 1), out_of_turn);
  EXPECT_THAT(call(opt_set_step, run.raw(), 5), out_of_turn);
  EXPECT_THAT(call(opt_discard, run.raw()), out_of_turn);
  ASSERT_OK(run.update(1));
  ASSERT_OK(run.finish());
  EXPECT_THAT(run.finish(), out_of_turn);

  ASSERT_OK(whole.handle.step({whole.buffers()[0], whole.buffers()[1], {}}));
  EXPECT_TRUE(same_bits(run.snapshot(), whole.snapshot()));
}

TEST(Parts, TheTensorMustExist) {
  Training run(matrices("adam"));
  for (const auto part : {opt_measure, opt_update}) {
    for (const size_t tensor : {size_t{3}, OPT_ALL_TENSORS}) {
      EXPECT_THAT(call(part, run.raw(), tensor, run.buffers().data(), kBuffersSize),
                  fails(OPT_ERR_ARGUMENT, "tensor"));
    }
  }
}

TEST(Parts, ABadGradientIsRefusedBeforeAnyUpdateAndMayBeDiscarded) {
  for (const double bad : {kNan, 1e30}) {
    Training run(matrices("adam"));
    Training clean(run.model);
    run.grads[2].set(128, bad);
    EXPECT_THAT(run.step_in_parts(run.buffers()), fails(OPT_ERR_NONFINITE, "third"));
    EXPECT_TRUE(same_bits(run.progress(), clean.progress()));
    ASSERT_OK(call(opt_discard, run.raw()));
    run.train(1);
    clean.train(1);
    EXPECT_TRUE(same_bits(run.snapshot(), clean.snapshot()));
  }
}

TEST(Parts, ResetDropsAnUnfinishedStep) {
  Training run(matrices("adam"));
  Training fresh(run.model);
  ASSERT_OK(run.measure(0));
  ASSERT_OK(run.update(0));
  ASSERT_OK(call(opt_reset, run.raw()));
  run.params = fresh.params;
  EXPECT_TRUE(same_bits(run.snapshot(), fresh.snapshot()));
  run.train(2);
  fresh.train(2);
  EXPECT_TRUE(same_bits(run.snapshot(), fresh.snapshot()));
}

}  // namespace
}  // namespace optstep::test
