#include <cmath>

#include "api/suites.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(AccumulationByRule);
EACH_ISA_SUITE(Accumulation);

// Sets the gradients to the mean of those of examples [first, last).
void draw_mean(Training &run, int first, int last) {
  std::vector<Array> sums;
  for (const Tensor &tensor : run.tensors) sums.emplace_back(OPT_F64, tensor.size(), 0);
  for (int example = first; example < last; ++example) {
    run.draw(example);
    for (size_t t = 0; t < sums.size(); ++t) {
      for (size_t i = 0; i < sums[t].size(); ++i) {
        sums[t].set(i, sums[t][i] + run.grads[t][i] / (last - first));
      }
    }
  }
  for (size_t t = 0; t < sums.size(); ++t) {
    run.grads[t] = Array(run.tensors[t].grad_type, sums[t].values());
  }
}

// Plain descent from zero with lr 1, so that the parameters end as minus the gradient.
Training descent(size_t n, opt_type grad_type = OPT_F32) {
  Training run(
      Model{{{"all", "sgd", {{"lr", 1}}, {{"w", {n}, OPT_F32, grad_type}}}}, {{"accumulate", 1}}});
  run.params[0] = Array(OPT_F32, n, 0);
  return run;
}

TEST_P(AccumulationByRule, UnevenPiecesGiveTheStepOfTheWholeBatch) {
  for (const auto &[type, tolerance] : {std::pair{OPT_F32, 2e-6}, {OPT_F64, 1e-13}}) {
    Training pieces(
        matrices(rule(), {{"accumulate", 1}, {"clip_norm", 1}}, continuous_options(rule()), type));
    Training whole(pieces.model);
    for (const int first : {0, 12}) {
      for (const auto &[begin, end] : {std::pair{0, 5}, {5, 10}, {10, 12}}) {
        draw_mean(pieces, first + begin, first + end);
        ASSERT_OK(pieces.accumulate(end - begin));
      }
      ASSERT_OK(pieces.step_accumulated());
      draw_mean(whole, first, first + 12);
      ASSERT_OK(whole.step());
    }
    EXPECT_TRUE(all_near(join(pieces.params).values(), join(whole.params).values(), tolerance));
    EXPECT_NEAR(pieces.handle.get("grad_norm"), whole.handle.get("grad_norm"), tolerance);
    EXPECT_EQ(pieces.handle.get("step"), 2);
  }
}

TEST_P(AccumulationByRule, APoisonedPieceIsRefusedAndTheOthersStillStep) {
  Training run(matrices(rule(), {{"accumulate", 1}}));
  Training clean(run.model);
  ASSERT_OK(run.accumulate(3));
  ASSERT_OK(clean.accumulate(3));
  run.grads[2].set(128, kNan);
  EXPECT_THAT(run.accumulate(5), fails(OPT_ERR_NONFINITE, "third"));
  for (Training *each : {&run, &clean}) {
    each->draw(1);
    ASSERT_OK(each->accumulate(2));
    ASSERT_OK(each->step_accumulated());
  }
  EXPECT_TRUE(same_bits(run.snapshot(), clean.snapshot()));
}

TEST_P(Accumulation, AWholeDataSetLosesNoAccuracy) {
  constexpr int kPieces = 60000;
  constexpr size_t kSize = 19;
  for (const opt_type type : {OPT_F32, OPT_BF16}) {
    Training run = descent(kSize, type);
    const Array pool(type, random_doubles(kPieces + kSize, 1, 0, 2));
    const std::vector<double> values = pool.values();
    std::vector<double> expected(kSize);
    std::vector<opt_buffers> entries = run.buffers();
    for (size_t piece = 0; piece < kPieces; ++piece) {
      entries[0].grads = &pool.bytes()[piece * size_of(type)];
      run.accumulate(entries, 1).or_throw();
      for (size_t i = 0; i < kSize; ++i) expected[i] -= values[piece + i] / kPieces;
    }
    ASSERT_OK(run.step_accumulated());
    // Each piece rounds once, by up to 6e-8, and the errors add like a random walk.
    EXPECT_TRUE(all_near(run.params[0].values(), expected, 6e-8 * std::sqrt(kPieces)));
  }
}

TEST_P(Accumulation, EqualPiecesHaveThatMeanAtAnyWeight) {
  for (const double weight : {1e-30, 1.0, 1e18}) {
    Training run = descent(3, OPT_F16);
    run.grads[0] = Array(OPT_F16, 3, 60000);
    for (int piece = 0; piece < 1000; ++piece) ASSERT_OK(run.accumulate(weight));
    ASSERT_OK(run.step_accumulated());
    EXPECT_THAT(run.params[0].values(), testing::Each(-60000)) << weight;
  }
}

TEST_P(Accumulation, FinitePiecesHaveAFiniteMean) {
  Training run = descent(3);
  ASSERT_OK(run.handle.set("clip_value", 1));
  run.grads[0] = Array(OPT_F32, 3, 3e38);
  ASSERT_OK(run.accumulate(1));
  run.grads[0] = Array(OPT_F32, 3, -3e38);
  ASSERT_OK(run.accumulate(3));
  ASSERT_OK(run.step_accumulated());
  EXPECT_THAT(run.params[0].values(), testing::Each(1));
}

TEST_P(Accumulation, APieceThatOverflowsOnceUnscaledIsRefused) {
  Training run = descent(3);
  ASSERT_OK(run.handle.set("clip_norm", 1));
  ASSERT_OK(run.handle.set("loss_scale", 0.25));
  ASSERT_OK(run.accumulate());
  run.grads[0].set(2, 3e38);
  EXPECT_THAT(run.accumulate(), fails(OPT_ERR_NONFINITE));
  EXPECT_OK(run.step_accumulated());
}

TEST_P(Accumulation, AMissingGradientCountsAsZero) {
  Training run(Model{{{"all", "sgd", {{"lr", 1}}, {{"a", {3}}, {"b", {3}}, {"never", {3}}}}},
                     {{"accumulate", 1}}});
  run.grads.assign(3, Array(OPT_F32, 3, 8));
  std::vector<opt_buffers> entries = run.buffers();
  for (opt_buffers &entry : entries) entry.params = nullptr;
  for (int batch = 0; batch < 2; ++batch) {
    run.params.assign(3, Array(OPT_F32, 3, 0));
    ASSERT_OK(run.accumulate({entries[0], {}, {}}, 1));
    ASSERT_OK(run.accumulate({{}, entries[1], {}}, 3));
    ASSERT_OK(run.accumulate({{}, {}, {}}, 4));
    ASSERT_OK(run.step_accumulated());
    EXPECT_THAT(join(run.params).values(), testing::ElementsAre(-1, -1, -1, -3, -3, -3, 0, 0, 0));
  }
  EXPECT_EQ(run.handle.state(2)["step"][0], 0);
}

TEST_P(Accumulation, TheStepMayBeInParts) {
  Training whole(matrices("adam", {{"accumulate", 1}, {"clip_norm", 1}}, {}, OPT_BF16));
  Training parts(whole.model);
  for (int piece = 0; piece < 4; ++piece) {
    for (Training *run : {&whole, &parts}) {
      run->draw(piece);
      ASSERT_OK(run->accumulate(piece + 1));
    }
    if (piece % 2 == 0) continue;
    ASSERT_OK(whole.step_accumulated());
    ASSERT_OK(parts.step_in_parts(parts.buffers_without_grads()));
  }
  EXPECT_TRUE(same_bits(parts.snapshot(), whole.snapshot()));
}

TEST_P(Accumulation, TheShortStepTakesTheMeanOnce) {
  Training run = descent(2);
  auto *params = static_cast<float *>(run.params[0].data());
  run.grads[0] = Array(OPT_F32, {1, 2});
  ASSERT_OK(run.accumulate(7));
  EXPECT_THAT(run.step(), fails(OPT_ERR_SEQUENCE, "NULL"));
  ASSERT_OK(call(opt_step, run.raw(), params, nullptr, 2));
  EXPECT_THAT(call(opt_step, run.raw(), params, nullptr, 2), fails(OPT_ERR_ARGUMENT, "NULL"));
  ASSERT_OK(run.step());
  EXPECT_THAT(run.params[0].values(), testing::ElementsAre(-2, -4));
}

TEST_P(Accumulation, DiscardAndResetDropTheMean) {
  for (const auto drop : {opt_discard, opt_reset}) {
    Training run = descent(2);
    ASSERT_OK(run.handle.set("check_finite", 0));
    run.grads[0].set(0, 1e30);
    ASSERT_OK(run.accumulate(100));
    ASSERT_OK(call(drop, run.raw()));
    run.grads[0] = Array(OPT_F32, {1, 2});
    ASSERT_OK(run.accumulate(1));
    ASSERT_OK(run.step_accumulated());
    EXPECT_THAT(run.params[0].values(), testing::ElementsAre(-1, -2));
  }
}

TEST_P(Accumulation, NeedsItsOptionAndAPositiveWeight) {
  EXPECT_THAT(Training(matrices("sgd")).accumulate(), fails(OPT_ERR_UNSUPPORTED, "accumulate"));
  Training run = descent(2);
  for (const double weight : {0.0, -1.0, 1e308, kNan, kInf}) {
    EXPECT_THAT(run.accumulate(weight), fails(OPT_ERR_VALUE, "weight")) << weight;
  }
}

}  // namespace
}  // namespace optstep::test
