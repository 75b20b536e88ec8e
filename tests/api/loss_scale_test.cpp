#include <cmath>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(LossScaleByRule);

const Options kDynamic = {{"dynamic_loss_scale", 1}, {"loss_scale", 1024}, {"accumulate", 1}};

// Takes a step for each character, with an overflow at each 'x', and returns the scales after them.
std::vector<double> scales_after(Handle &handle, const std::string &steps) {
  std::vector<double> scales;
  for (const char step : steps) {
    std::vector<float> params = {0};
    handle.step(params, {step == 'x' ? INFINITY : 0}).or_throw();
    EXPECT_EQ(handle.get("skipped"), step == 'x');
    EXPECT_EQ(handle.get("grad_norm"), step == 'x' ? kInf : 0);
    scales.push_back(handle.get("loss_scale"));
  }
  return scales;
}

TEST(LossScale, ItsProgressCanBeCarriedToAnotherHandle) {
  const Options options = {{"dynamic_loss_scale", 1}, {"loss_scale_interval", 3}};
  Handle first("sgd", 1, options);
  Handle second("sgd", 1, options);
  scales_after(first, ".x..");
  EXPECT_EQ(first.get("loss_scale_good_steps"), 2);
  for (const char *name : {"loss_scale", "loss_scale_good_steps"}) {
    ASSERT_OK(second.set(name, first.get(name)));
  }
  EXPECT_EQ(scales_after(second, "...."), scales_after(first, "...."));
}

TEST_P(LossScaleByRule, APowerOfTwoChangesNoBit) {
  Training scaled(matrices(rule(), {{"loss_scale", 1024}, {"clip_norm", 4}, {"clip_value", 0.25}}));
  Training plain(matrices(rule(), {{"clip_norm", 4}, {"clip_value", 0.25}}));
  scaled.train(3, 1024);
  plain.train(3);
  EXPECT_TRUE(same_bits(scaled.progress(), plain.progress()));
  EXPECT_EQ(scaled.handle.get("grad_norm"), plain.handle.get("grad_norm"));
}

TEST_P(LossScaleByRule, AnOverflowSkipsTheStepAndMovesOnlyTheScale) {
  Training run(matrices(rule(), {{"dynamic_loss_scale", 1}, {"ema_decay", 0.9}}));
  Training plain(matrices(rule(), {{"ema_decay", 0.9}}));
  for (const double bad : {kInf, kNan}) {
    const double scale = run.handle.get("loss_scale");
    run.grads[2].set(128, bad);
    ASSERT_OK(run.step());
    EXPECT_EQ(run.handle.get("skipped"), 1);
    EXPECT_EQ(run.handle.get("loss_scale"), scale / 2);
    EXPECT_TRUE(same_bits(run.progress(), plain.progress()));
    run.train(1, scale / 2);
    plain.train(1);
    EXPECT_EQ(run.handle.get("skipped"), 0);
    EXPECT_TRUE(same_bits(run.progress(), plain.progress()));
  }
}

TEST(LossScale, AStaticOneRefusesAnOverflow) {
  Handle handle("sgd", 1, {{"loss_scale", 1024}, {"lr", 1}});
  std::vector<float> params = {0};
  EXPECT_THAT(handle.step(params, {INFINITY}), fails(OPT_ERR_NONFINITE));
  EXPECT_EQ(handle.get("loss_scale"), 1024);
  ASSERT_OK(handle.set("loss_scale", 4));
  ASSERT_OK(handle.step(params, {8}));
  EXPECT_EQ(params[0], -2);
}

TEST(LossScale, GrowsAfterAnUnbrokenIntervalAndResets) {
  EXPECT_EQ(Handle("sgd", 1, {{"dynamic_loss_scale", 1}}).get("loss_scale"), 65536);
  Handle handle("sgd", 1,
                {{"dynamic_loss_scale", 1},
                 {"check_finite", 0},
                 {"loss_scale", 16},
                 {"loss_scale_growth", 3},
                 {"loss_scale_backoff", 0.25},
                 {"loss_scale_interval", 3}});
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(scales_after(handle, ".....x....."),
                testing::ElementsAre(16, 16, 48, 48, 48, 12, 12, 12, 36, 36, 36));
    EXPECT_EQ(handle.get("step"), 10);
    ASSERT_OK(call(opt_reset, handle.raw()));
  }
}

TEST(LossScale, TheStepThatGrowsItUsesTheOldScale) {
  Handle handle(
      "sgd", 1,
      {{"lr", 1}, {"dynamic_loss_scale", 1}, {"loss_scale", 4}, {"loss_scale_interval", 1}});
  std::vector<float> params = {0};
  ASSERT_OK(handle.step(params, {12}));
  EXPECT_EQ(params[0], -3);
  EXPECT_EQ(handle.get("grad_norm"), 3);
}

TEST(LossScale, StaysUsableHoweverLongItDrifts) {
  for (const char kind : {'x', '.'}) {
    Handle handle("sgd", 1, {{"lr", 1}, {"dynamic_loss_scale", 1}, {"loss_scale_interval", 1}});
    const auto scale = static_cast<float>(scales_after(handle, std::string(1200, kind)).back());
    std::vector<float> params = {0};
    ASSERT_OK(handle.step(params, {scale}));
    EXPECT_FLOAT_EQ(params[0], -1) << scale;
  }
}

TEST(LossScale, AnOverflowingPieceSkipsItsWholeBatch) {
  for (const bool in_parts : {false, true}) {
    Training run(matrices("adam", kDynamic));
    Training plain(matrices("adam"));
    const auto end_batch = [&] {
      return in_parts ? run.step_in_parts(run.buffers_without_grads()) : run.step_accumulated();
    };
    for (const std::string batch : {"x", "x.", ".x."}) {
      const double scale = run.handle.get("loss_scale");
      for (const char piece : batch) {
        run.grads[2].set(128, piece == 'x' ? kInf : 1);
        ASSERT_OK(run.accumulate());
        EXPECT_EQ(run.handle.get("loss_scale"), scale);
      }
      ASSERT_OK(end_batch());
      EXPECT_EQ(run.handle.get("skipped"), 1);
      EXPECT_EQ(run.handle.get("loss_scale"), scale / 2);
    }
    run.draw(0, run.handle.get("loss_scale"));
    ASSERT_OK(run.accumulate());
    ASSERT_OK(end_batch());
    plain.train(1);
    EXPECT_TRUE(same_bits(run.progress(), plain.progress()));
  }
}

TEST(LossScale, DiscardingAnOverflowDropsTheScaleAndTrainingGoesOn) {
  Training run(matrices("adam", kDynamic));
  run.grads[0].set(0, kInf);
  ASSERT_OK(run.accumulate());
  ASSERT_OK(call(opt_discard, run.raw()));
  ASSERT_OK(run.measure(0));
  ASSERT_OK(call(opt_discard, run.raw()));
  run.train(1);
  ASSERT_OK(run.measure(0));
  ASSERT_OK(call(opt_discard, run.raw()));  // a finite gradient costs nothing
  EXPECT_EQ(run.handle.get("step"), 1);
  EXPECT_EQ(run.handle.get("loss_scale"), 256);
}

TEST(LossScale, AStepInPartsIsSkippedLikeAWholeOne) {
  Training whole(matrices("adam", kDynamic, {}, OPT_F16));
  Training parts(whole.model);
  for (const double last : {1.0, kInf, 1.0}) {
    whole.grads[2].set(128, last);
    parts.grads = whole.grads;
    ASSERT_OK(whole.step());
    ASSERT_OK(parts.step_in_parts(parts.buffers()));
    EXPECT_TRUE(same_bits(parts.snapshot(), whole.snapshot()));
  }
  EXPECT_EQ(parts.handle.get("step"), 2);
}

}  // namespace
}  // namespace optstep::test
