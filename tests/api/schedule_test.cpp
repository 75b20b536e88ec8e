#include <cmath>
#include <functional>
#include <numbers>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

using Segments = std::vector<opt_segment>;

EACH_RULE_SUITE(ScheduleByRule);

double half_wave(double x) { return (1 + std::cos(std::numbers::pi * x)) / 2; }

// The factors that the first `steps` steps really apply.
std::vector<double> applied(const Segments &segments, size_t steps, int64_t start = 0) {
  Handle handle(one_vector("sgd", 1, {}, {{"lr", 0.5}}, OPT_F64));
  set_schedule(handle, "lr", segments, start).or_throw();
  std::vector<double> factors(steps);
  for (double &factor : factors) {
    const double announced = scheduled(handle, "lr");
    Array params(OPT_F64, 1, 0);
    handle.step(params, Array(OPT_F64, 1, -1)).or_throw();
    EXPECT_EQ(params[0], announced);
    factor = params[0] / handle.get("lr");
  }
  return factors;
}

void expect_curve(const Segments &segments, const std::function<double(double)> &closed_form) {
  std::vector<double> expected(50);
  for (size_t k = 0; k < expected.size(); ++k) expected[k] = closed_form(static_cast<double>(k));
  EXPECT_TRUE(all_near(applied(segments, expected.size()), expected, 1e-14)) << segments[0].curve;
}

TEST(Schedule, EachCurveFollowsItsFormulaAndHoldsItsEnd) {
  const auto x = [](double k) { return std::min(k / 20, 1.0); };
  expect_curve({{"constant", 20, 0.3}}, [](double) { return 0.3; });
  expect_curve({{"warmup", 20, 0.2, 2}}, [&](double k) { return 0.2 + 1.8 * x(k + 1); });
  expect_curve({{"linear", 20, 2, 0.2}}, [&](double k) { return 2 - 1.8 * x(k); });
  expect_curve({{"cosine", 20, 2, 0.2}}, [&](double k) { return 0.2 + 1.8 * half_wave(x(k)); });
  expect_curve({{.curve = "polynomial", .steps = 20, .from = 2, .to = 0.2, .power = 1.5}},
               [&](double k) { return 0.2 + 1.8 * std::pow(1 - x(k), 1.5); });
  expect_curve({{.curve = "exponential", .steps = 20, .from = 2, .factor = 0.9}},
               [&](double k) { return 2 * std::pow(0.9, 20 * x(k)); });
}

TEST(Schedule, EndlessCurvesStopAtTheirFloor) {
  expect_curve(
      {{.curve = "exponential", .steps = OPT_FOREVER, .from = 2, .to = 0.1, .factor = 0.9}},
      [](double k) { return std::max(0.1, 2 * std::pow(0.9, k)); });
  expect_curve(
      {{.curve = "step", .steps = OPT_FOREVER, .from = 2, .to = 0.1, .factor = 0.5, .period = 7}},
      [](double k) { return std::max(0.1, 2 * std::pow(0.5, std::floor(k / 7))); });
  expect_curve({{.curve = "inverse_sqrt", .steps = OPT_FOREVER, .from = 2, .to = 0.8, .period = 4}},
               [](double k) { return std::max(0.8, 2 / std::sqrt(1 + k / 4)); });
}

TEST(Schedule, WarmupStableDecay) {
  EXPECT_THAT(applied({{"warmup", 4, 0, 1}, {"constant", 2, 1}, {"linear", 4, 1, 0}}, 12),
              testing::ElementsAre(0.25, 0.5, 0.75, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0));
}

TEST(Schedule, AWarmupMayBeEmptyOrTheWholeRun) {
  EXPECT_THAT(applied({{"warmup", 0, 0, 1}, {"linear", 2, 1, 0.5}}, 5),
              testing::ElementsAre(1, 0.75, 0.5, 0.5, 0.5));
  EXPECT_THAT(applied({{"warmup", 2, 0, 1}, {"cosine", 0, 1, 0}}, 5),
              testing::ElementsAre(0.5, 1, 1, 1, 1));
}

TEST(Schedule, RestartsRepeatGrowAndEnd) {
  EXPECT_THAT(applied({{.curve = "linear", .steps = 2, .from = 1, .restarts = 1}}, 6),
              testing::ElementsAre(1, 0.5, 1, 0.5, 0, 0));
  EXPECT_THAT(applied({{.curve = "linear", .steps = 1, .from = 1, .restarts = 2, .growth = 2},
                       {"constant", 1, 3}},
                      9),
              testing::ElementsAre(1, 1, 0.5, 1, 0.75, 0.5, 0.25, 3, 3));
}

TEST(Schedule, StartShiftsItEitherWay) {
  const Segments ramp = {{"linear", 4, 1, 0}};
  EXPECT_THAT(applied(ramp, 5, 2), testing::ElementsAre(1, 1, 1, 0.75, 0.5));
  EXPECT_THAT(applied(ramp, 4, -2), testing::ElementsAre(0.5, 0.25, 0, 0));
  EXPECT_THAT(applied(ramp, 2, int64_t{1} << 53), testing::Each(1));
  EXPECT_THAT(applied(ramp, 2, -(int64_t{1} << 53)), testing::Each(0));
}

TEST(Schedule, FarPositionsAreExact) {
  const Handle handle("sgd", 1, {{"lr", 1}});
  const auto at = [&](uint64_t step, const Segments &segments) {
    set_schedule(handle, "lr", segments).or_throw();
    call(opt_set_step, handle.raw(), step).or_throw();
    return scheduled(handle, "lr");
  };
  constexpr uint64_t kLast = uint64_t{1} << 53;
  opt_segment saw{.curve = "linear", .steps = 4, .from = 1, .restarts = OPT_FOREVER};
  EXPECT_EQ(at(kLast - 1, {saw}), 0.25);
  saw.growth = 2;
  EXPECT_EQ(at(kLast - 4, {saw}), 1);
  saw.growth = uint64_t{1} << 63;  // the second run's length overflows
  EXPECT_NEAR(at(kLast, {saw}), 1, 1e-3);
  saw.growth = 1;
  saw.restarts = (uint64_t{1} << 62) - 1;  // so does the length of all runs
  EXPECT_EQ(at(5, {saw}), 0.75);
  EXPECT_THAT(call(opt_set_step, handle.raw(), kLast + 1), fails(OPT_ERR_VALUE, "step"));
}

// Printed by torch.optim.lr_scheduler for an optimizer with lr 1.
TEST(Schedule, MatchesTorchsWarmRestarts) {
  // CosineAnnealingWarmRestarts(T_0=3, T_mult=2, eta_min=0.1)
  const std::vector<double> expected = {1,    0.775, 0.325,        1, 0.9397114317, 0.775,
                                        0.55, 0.325, 0.1602885683, 1, 0.9846666218, 0.9397114317};
  const Segments restarts = {
      {.curve = "cosine", .steps = 3, .from = 1, .to = 0.1, .restarts = OPT_FOREVER, .growth = 2}};
  EXPECT_TRUE(all_near(applied(restarts, expected.size()), expected, 1e-9));
}

TEST(Schedule, MatchesTorchsOneCycle) {
  // OneCycleLR(max_lr=1, total_steps=10)
  const std::vector<double> lr = {
      0.04,         0.52,          1,    0.950484632, 0.8117456539, 0.6112620219, 0.3887419781,
      0.1882583461, 0.04951936799, 4e-06};
  const std::vector<double> momentum = {0.95,         0.9,          0.85,         0.8549515566,
                                        0.8688255099, 0.8888739533, 0.9111260467, 0.9311744901,
                                        0.9450484434, 0.95};
  EXPECT_TRUE(all_near(applied({{"cosine", 2, 0.04, 1}, {"cosine", 7, 1, 4e-6}}, 10), lr, 1e-9));
  constexpr double kDip = 0.85 / 0.95;
  const Handle handle("sgd", 1, {{"momentum", 0.95}});
  ASSERT_OK(set_schedule(handle, "momentum", {{"cosine", 2, 1, kDip}, {"cosine", 7, kDip, 1}}));
  for (size_t step = 0; step < momentum.size(); ++step) {
    ASSERT_OK(call(opt_set_step, handle.raw(), step));
    EXPECT_NEAR(scheduled(handle, "momentum"), momentum[step], 1e-9);
  }
}

TEST_P(ScheduleByRule, GivesTheBitsOfSettingEachValueByHand) {
  for (const opt_option_info &option : group_options(rule())) {
    if ((option.flags & OPT_OPTION_SCHEDULABLE) == 0) continue;
    Training run(matrices(rule(), {}, {{"weight_decay", 0.1}}));
    Training by_hand(run.model);
    const double base = run.handle.get(option.name);
    if (base == 0) continue;
    ASSERT_OK(set_schedule(run.handle, option.name, {{"linear", 2, 1, 0.5}}));
    for (const double factor : {1.0, 0.75, 0.5, 0.5}) {
      ASSERT_OK(by_hand.handle.set(option.name, base * factor));
      by_hand.train(1);
    }
    run.train(4);
    EXPECT_TRUE(same_bits(run.progress(), by_hand.progress())) << option.name;
  }
}

TEST(Schedule, IsReplacedRepositionedAndRemovedOnALiveHandle) {
  Training run(
      Model{{{"a", "adam", {{"lr", 1}}, {{"a", {2}}}}, {"b", "sgd", {{"lr", 1}}, {{"b", {2}}}}}});
  ASSERT_OK(set_schedule(run.handle, "lr", {{"linear", 8, 1, 0}}));
  ASSERT_OK(set_schedule(run.handle, "beta1", {{"constant", 1, 0.5}}));
  run.train(2);
  EXPECT_EQ(scheduled(run.handle, "lr"), 0.75);
  EXPECT_EQ(scheduled(run.handle, "beta1"), 0.45);
  ASSERT_OK(run.handle.set("lr", 2));
  ASSERT_OK(call(opt_set_step, run.raw(), 6));
  EXPECT_EQ(scheduled(run.handle, "lr"), 0.5);
  EXPECT_EQ(run.handle.state(0)["step"][0], 2);

  ASSERT_OK(set_schedule(run.handle, "lr", {{"constant", 1, 3}}, 0, "b"));
  EXPECT_EQ(scheduled(run.handle, "lr", "a"), 0.5);
  EXPECT_EQ(scheduled(run.handle, "lr", "b"), 6);
  double value = 0;
  EXPECT_THAT(call(opt_get_scheduled, run.raw(), nullptr, "lr", &value),
              fails(OPT_ERR_VALUE, "differ"));
  ASSERT_OK(call(opt_reset, run.raw()));
  EXPECT_EQ(scheduled(run.handle, "lr", "b"), 6);
  ASSERT_OK(set_schedule(run.handle, "lr", {}));
  EXPECT_EQ(scheduled(run.handle, "lr"), 2);
}

TEST(Schedule, ABadSegmentIsNamedAndTheOldScheduleStays) {
  const Handle handle("adam", 1, {{"lr", 1}});
  const opt_segment good{"constant", 1, 0.5};
  ASSERT_OK(set_schedule(handle, "lr", Segments(1024, good)));
  const std::vector<std::pair<Segments, const char *>> cases = {
      {{{"constant", 1, -1}}, "from"},
      {{{"linear", 1, kNan, 1}}, "from"},
      {{{"linear", 1, 1, kInf}}, "to"},
      {{{"constant", 1, 1, 1}}, "to"},
      {{{.curve = "cosine", .steps = 1, .power = 2}}, "power"},
      {{{.curve = "polynomial", .steps = 1, .power = -1}}, "power"},
      {{{.curve = "linear", .steps = 1, .factor = 0.5}}, "factor"},
      {{{.curve = "exponential", .steps = 1}}, "factor"},
      {{{.curve = "exponential", .steps = 1, .factor = 1.5}}, "factor"},
      {{{.curve = "exponential", .steps = 1, .factor = 0.5, .period = 2}}, "period"},
      {{{.curve = "step", .steps = 1, .factor = 0.5}}, "period"},
      {{{.curve = "inverse_sqrt", .steps = 1}}, "period"},
      {{{.curve = "linear", .steps = 1, .growth = 2}}, "growth"},
      {{{"cosine", OPT_FOREVER, 1, 0}}, "steps"},
      {{{"constant", OPT_FOREVER, 1}, good}, "never ends"},
      {{{.curve = "linear", .steps = 1, .from = 1, .restarts = OPT_FOREVER}, good}, "never ends"},
      {{good, {.curve = "cosine", .steps = 100}}, "segment 1 (cosine): from and to are both 0"},
      {{{"cosine", uint64_t{5} - 10, 1, 0}}, "below 0"},
      {{{"warmup", 0, 0, 1}}, "steps"},
      {Segments(1025, good), "024"},
  };
  for (const auto &[segments, text] : cases) {
    EXPECT_THAT(set_schedule(handle, "lr", segments), fails(OPT_ERR_VALUE, text));
  }
  EXPECT_THAT(set_schedule(handle, "lr", {good}, INT64_MIN), fails(OPT_ERR_VALUE, "start"));
  EXPECT_THAT(set_schedule(handle, "momentum", {good}), fails(OPT_ERR_NAME, "momentum"));
  EXPECT_THAT(set_schedule(handle, "lr", {good}, 0, "body"), fails(OPT_ERR_NAME, "body"));
  EXPECT_EQ(scheduled(handle, "lr"), 0.5);
}

TEST(Schedule, MayNotTakeAnOptionOutOfItsRange) {
  Handle handle("adam", 1, {{"beta1", 0.4}});
  EXPECT_THAT(set_schedule(handle, "beta1", {{"linear", 10, 1, 3}}), fails(OPT_ERR_VALUE, "beta1"));
  // Only its later, longer runs begin near `from`.
  const opt_segment late{
      .curve = "warmup", .steps = 1, .from = 9, .to = 1, .restarts = 2, .growth = 4};
  EXPECT_THAT(set_schedule(handle, "beta1", {late}), fails(OPT_ERR_VALUE, "beta1"));
  for (const uint64_t growth : {1, 2}) {
    const opt_segment endless{.curve = "linear",
                              .steps = 5,
                              .from = 1,
                              .to = 3,
                              .restarts = OPT_FOREVER,
                              .growth = growth};
    EXPECT_THAT(set_schedule(handle, "beta1", {endless}), fails(OPT_ERR_VALUE, "beta1"));
  }
  ASSERT_OK(set_schedule(handle, "beta1", {{"linear", 10, 1, 2}}));
  EXPECT_THAT(handle.set("beta1", 0.5), fails(OPT_ERR_VALUE, "beta1"));
}

}  // namespace
}  // namespace optstep::test
