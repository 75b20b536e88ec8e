// The weights for evaluation: ema_decay, swa and average_start.
#include <cmath>
#include <functional>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(AveragingByRule);
EACH_ISA_SUITE(Averaging);

// Checks the average against one kept here, which moves at each step by `share(step)` of the way
// to the weights that a handle without an average reports.
void expect_average(const std::string &rule, const Options &options,
                    const std::function<double(int)> &share) {
  for (const auto &[type, tolerance] : {std::pair{OPT_F32, 5e-7}, {OPT_F64, 1e-15}}) {
    Training run(matrices(rule, options, {{"lr", 0.05}}, type));
    Training plain(matrices(rule, {}, {{"lr", 0.05}}, type));
    std::vector<double> average = join(run.params).values();
    EXPECT_TRUE(same_bits(run.handle.eval(join(run.params)).values(), average));
    for (int step = 1; step <= 6; ++step) {
      run.train(1);
      plain.train(1);
      const Array weights = plain.handle.eval(join(plain.params));
      for (size_t i = 0; i < average.size(); ++i) {
        average[i] += share(step) * (weights[i] - average[i]);
      }
      EXPECT_TRUE(all_near(run.handle.eval(join(run.params)).values(), average, tolerance)) << step;
    }
    EXPECT_TRUE(same_bits(join(run.params), join(plain.params)));
  }
}

TEST_P(AveragingByRule, EmaStartsFromTheFirstParameters) {
  expect_average(rule(), {{"ema_decay", 0.75}}, [](int) { return 0.25; });
}

TEST_P(AveragingByRule, SwaWeighsEachStepEqually) {
  expect_average(rule(), {{"swa", 1}}, [](int step) { return 1.0 / step; });
}

TEST_P(Averaging, FollowsTheWeightsUntilItStarts) {
  expect_average("adam", {{"ema_decay", 0.75}, {"average_start", 3}},
                 [](int step) { return step <= 3 ? 1 : 0.25; });
  expect_average("adam", {{"swa", 1}, {"average_start", 3}},
                 [](int step) { return 1.0 / std::max(step - 3, 1); });
}

TEST_P(Averaging, TheDecayMayChange) {
  Handle handle("sgd", 1, {{"lr", 1}, {"ema_decay", 0.5}});
  std::vector<float> params = {8};
  ASSERT_OK(handle.step(params, {8}));
  ASSERT_OK(handle.set("ema_decay", 0.75));
  ASSERT_OK(handle.step(params, {0}));
  EXPECT_EQ(handle.eval(params)[0], 3);
}

TEST_P(Averaging, OfSixteenBitWeightsDoesNotStall) {
  Handle handle(one_vector("sgd", 1, {{"ema_decay", 0.999}}, {{"lr", 1}}, OPT_BF16));
  Array params(OPT_BF16, 1, 1);
  for (int step = 0; step < 1000; ++step) {
    ASSERT_OK(handle.step(params, Array(OPT_BF16, 1, step == 0 ? -1 : 0)));
  }
  EXPECT_NEAR(handle.eval(params)[0], 2 - std::pow(0.999, 1000), 0x1p-7);
}

// The first tensor stands still in steps 1, 2, 5 and 6, and in all after the seventh.
TEST_P(AveragingByRule, GoesOnWhileATensorStandsStill) {
  for (const opt_option &kind : {opt_option{"ema_decay", 0.75}, {"swa", 1}}) {
    Training run(matrices(rule(), {kind}));
    Training plain(matrices(rule()));
    std::vector<double> average = run.params[0].values();
    for (int step = 1; step <= 10; ++step) {
      for (Training *training : {&run, &plain}) {
        training->draw(step);
        std::vector<opt_buffers> entries = training->buffers();
        if (step != 3 && step != 4 && step != 7) entries[0] = {};
        ASSERT_OK(training->handle.step(entries));
      }
      const Array weights = plain.handle.eval(plain.params[0], 0);
      const double share = kind.value == 1 ? 1.0 / step : 0.25;
      for (size_t i = 0; i < average.size(); ++i) average[i] += share * (weights[i] - average[i]);
      EXPECT_TRUE(all_near(run.handle.eval(run.params[0], 0).values(), average, 5e-7)) << step;
    }
  }
}

TEST(Evaluation, ReachesTheWeightsOfAFrozenGroup) {
  Training whole(one_vector("sgd", 1, {{"ema_decay", 0.999}}, {{"lr", 0.01}}));
  Training in_parts(whole.model);
  for (Training *run : {&whole, &in_parts}) {
    run->params[0].set(0, 0);
    run->grads[0].set(0, -1);
    for (int step = 0; step < 10100; ++step) {
      ASSERT_OK(run->handle.set("frozen", step >= 100 ? 1 : 0));
      ASSERT_OK(run == &whole ? run->step() : run->step_in_parts(run->buffers()));
    }
    EXPECT_NEAR(run->handle.eval(run->params[0])[0], 1, 1e-4);
  }
  EXPECT_TRUE(same_bits(whole.snapshot(), in_parts.snapshot()));
}

TEST_P(AveragingByRule, EvaluationChangesNothingAndMayBeInPlace) {
  for (const Options &options : {Options{}, {{"ema_decay", 0.5}}}) {
    Training run(matrices(rule(), options, {}, OPT_F16));
    run.train(2);
    const State before = run.snapshot();
    Array params = join(run.params);
    const Array weights = run.handle.eval(params);
    ASSERT_OK(call(opt_eval_tensor, run.raw(), OPT_ALL_TENSORS, params.data(), params.data(),
                   OPT_F16, params.size()));
    EXPECT_TRUE(same_bits(params, weights));
    EXPECT_TRUE(same_bits(run.snapshot(), before));
  }
}

TEST(Evaluation, ChecksItsArguments) {
  const Handle handle(Model{{{"all", "nag", {}, {{"a", {4}}, {"b", {4}, OPT_BF16}}}}});
  std::vector<float> memory(16);
  const auto eval = [&](size_t tensor, opt_type type, size_t n, size_t offset = 8) {
    return call(opt_eval_tensor, handle.raw(), tensor, memory.data(), &memory[offset], type, n);
  };
  EXPECT_OK(eval(1, OPT_BF16, 4));
  EXPECT_THAT(eval(2, OPT_F32, 4), fails(OPT_ERR_ARGUMENT, "tensor"));
  EXPECT_THAT(eval(0, OPT_F32, 3), fails(OPT_ERR_ARGUMENT, "4"));
  EXPECT_THAT(eval(1, OPT_F32, 4), fails(OPT_ERR_ARGUMENT));
  EXPECT_THAT(eval(OPT_ALL_TENSORS, OPT_F32, 8), fails(OPT_ERR_ARGUMENT));
  EXPECT_THAT(eval(0, OPT_F32, 4, 1), fails(OPT_ERR_ARGUMENT, "overlap"));
}

}  // namespace
}  // namespace optstep::test
