// param_min and param_max. reference_test.cpp compares each rule's recurrence under them.
#include <cfloat>
#include <cmath>

#include "rules/formats.hpp"
#include "rules/per_rule.hpp"

#include "support/random.hpp"

namespace optstep::test {
namespace {

using testing::Each;

constexpr size_t kSize = 21;
// No format holds either.
constexpr double kLower = 0.1;
constexpr double kUpper = 0.3;

auto is_inside() { return Each(testing::AllOf(testing::Ge(kLower), testing::Le(kUpper))); }

double spacing_of(opt_type type) {
  return std::map<opt_type, double>{
      {OPT_F64, 0}, {OPT_F32, 0x1p-23}, {OPT_BF16, 0x1p-7}, {OPT_F16, 0x1p-10}}
      .at(type);
}

class Bounded : public PerRule {
 protected:
  // A rate at which each rule crosses the box in some hundreds of steps.
  static Options options() {
    Options all = {{"param_min", kLower}, {"param_max", kUpper}, {"weight_decay", 0}};
    if (rule() == "prodigy") all.push_back({"d0", 0.01});
    // A step in other bases need not follow the sign of each element of the gradient.
    if (rule() == "soap") all.push_back({"max_precond_dim", 1});
    if (rule() != "prodigy" && rule() != "adadelta")
      all.push_back({"lr", rule() == "lars" ? 10 : 0.05});
    return all;
  }
};

TEST_P(Bounded, StaysInsideAndReachesABoundInEveryFormat) {
  for (const Format &format : all_formats(rule(), {})) {
    if (format.param_type != format.grad_type) continue;
    for (const Options &averaging : {Options{}, {{"ema_decay", 0.9}}}) {
      for (const double bound : {kLower, kUpper}) {
        SCOPED_TRACE(format.name() + (averaging.empty() ? "" : ", averaged"));
        Model model = format.model(rule(), options(), {{1, kSize}});
        model.options = averaging;
        Handle handle(model);
        Array params(format.param_type, random_doubles(kSize, 1, 0, 0.4));
        const double push = bound == kLower ? 1 : -1;
        const Array grads(format.grad_type, random_doubles(kSize, 2, 0.5 * push, push));
        for (int step = 0; step < 400; ++step) {
          ASSERT_OK(handle.step(params, grads));
          if (step > 10 && step % 10 != 0) continue;
          ASSERT_THAT(params.values(), is_inside());
          ASSERT_THAT(handle.eval(params).values(), is_inside());
        }
        const double spacing = bound * spacing_of(format.param_type);
        EXPECT_THAT(params.values(), Each(testing::DoubleNear(bound, spacing)));
        // An average in float64 has not quite arrived.
        EXPECT_THAT(handle.eval(params).values(),
                    Each(testing::DoubleNear(bound, 3 * spacing + 1e-9)));
      }
    }
  }
}

TEST_P(Bounded, ChangesNoBitAwayFromTheBounds) {
  on_each_isa([] {
    for (const Format &format : all_formats(rule(), {})) {
      if (format.param_type != format.grad_type) continue;
      const auto train = [&](const Options &options) {
        Handle handle(format.model(rule(), options, {{7, 41}}));
        Array params(format.param_type, random_doubles(287, 1));
        for (uint64_t step = 0; step < 3; ++step) {
          handle.step(params, Array(format.grad_type, random_doubles(287, 2 + step))).or_throw();
        }
        State state = handle.state();
        state["params"] = params.values();
        state["eval"] = handle.eval(params).values();
        return state;
      };
      EXPECT_TRUE(same_bits(train({{"param_min", -100}, {"param_max", 1e300}}), train({})))
          << format.name();
    }
  });
}

INSTANTIATE_PER_RULE(Bounded);

TEST(BoundedDescent, FindsAMinimumOnEitherSideOfABound) {
  const std::vector<float> bottom = {-1, 0.125, 0.25, 1};
  for (const char *rule : {"nag", "schedule_free_sgd", "schedule_free_adamw", "adamw"}) {
    Handle handle(
        rule, 4, {{"lr", 0.05}, {"weight_decay", 0}, {"param_min", kLower}, {"param_max", kUpper}});
    std::vector<float> params(4, 0.2F);
    std::vector<float> grads(4);
    for (int step = 0; step < 3000; ++step) {
      std::ranges::transform(params, bottom, grads.begin(), std::minus());
      ASSERT_OK(handle.step(params, grads));
    }
    EXPECT_THAT(handle.eval(params),
                testing::Pointwise(testing::FloatNear(2e-3F), {0.1F, 0.125F, 0.25F, 0.3F}))
        << rule;
  }
}

TEST(BoundedDescent, LeavesABoundAsSoonAsTheGradientTurns) {
  for (const char *rule : {"nag", "schedule_free_sgd"}) {
    Handle handle(rule, 1, {{"lr", 0.01}, {"param_max", 1}});
    std::vector<float> params = {1};
    for (int step = 0; step < 1000; ++step) ASSERT_OK(handle.step(params, {-1}));
    ASSERT_OK(handle.step(params, {1}));
    EXPECT_LT(params[0], 1) << rule;
    EXPECT_LT(handle.eval(params)[0], 1) << rule;
  }
}

TEST(BoundsSetLater, ConfineAnOlderAverageAtOnce) {
  Handle handle("sgd", 1, {{"swa", 1}});
  std::vector<float> params = {5};
  ASSERT_OK(handle.step(params, {0}));
  ASSERT_OK(handle.set("param_max", 1));
  EXPECT_EQ(handle.eval(params)[0], 1);
}

TEST(BoundsNearTheEnds, AreRoundedInwards) {
  const std::vector<std::tuple<opt_type, double, double>> least_values = {
      {OPT_F32, 1e-50, FLT_MIN}, {OPT_F32, -1e-50, 0},   {OPT_F16, 1e-50, 0x1p-24},
      {OPT_F16, 65473, 65504},   {OPT_BF16, -1.005, -1}, {OPT_F64, 1e-300, 1e-300}};
  on_each_isa([&] {
    for (const auto &[type, bound, least] : least_values) {
      Handle handle(Format{type, type}.model("sgd", {{"param_min", bound}}, {{kSize}}));
      Array params(type, kSize, -2);
      ASSERT_OK(handle.step(params, Array(type, kSize, 1)));
      EXPECT_TRUE(same_bits(params, Array(type, kSize, least))) << name_of(type) << " " << bound;
    }
  });
}

TEST(EmptyBox, IsRefused) {
  const auto refused = fails(OPT_ERR_VALUE, "param_min");
  EXPECT_THAT(try_create("sgd", 1, {{"param_min", 1}, {"param_max", 0}}), refused);
  EXPECT_THAT(try_create("sgd", 1, {{"param_min", HUGE_VAL}}), refused);
  EXPECT_THAT(try_create("sgd", 1, {{"param_min", std::nan("")}}), refused);
  EXPECT_THAT(try_create("sgd", 1, {{"param_min", 0.1}, {"param_max", 0.1}}), refused);
  EXPECT_OK(try_create("sgd", 1, {{"param_min", 0.5}, {"param_max", 0.5}}));

  Handle handle(Format{OPT_F16, OPT_F16}.model("sgd", {}, {{1}}));
  EXPECT_THAT(handle.set("param_min", 1e5), fails(OPT_ERR_VALUE, "f16"));
  EXPECT_EQ(handle.get("param_min"), -HUGE_VAL);
}

}  // namespace
}  // namespace optstep::test
