// Small errors of rounding that would add up, over many steps, to a wrong result.
#include <cmath>
#include <numeric>

#include "rules/formats.hpp"
#include "rules/per_rule.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::FloatNear;

constexpr size_t kDrifting = 21;  // a vector and a tail on every ISA

template <class Values>
double mean(const Values &values) {
  return std::reduce(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

void repeat(int steps, Handle &handle, std::vector<float> &params, float grad) {
  const std::vector<float> grads(params.size(), grad);
  for (int step = 0; step < steps; ++step) handle.step(params, grads).or_throw();
}

// Steps with no gradient, while the caller moves the weights evenly from `from` to `to`.
void drift(int steps, Handle &handle, std::vector<float> &params, double from, double to) {
  for (int step = 0; step < steps; ++step) {
    std::ranges::fill(params, static_cast<float>(from + (to - from) * step / steps));
    repeat(1, handle, params, 0);
  }
}

// Some of these cross a power of two, where the spacing of floats changes.
constexpr std::array<std::pair<double, double>, 4> kDrifts = {
    {{1, 1.001}, {0.9997, 1.0013}, {1.0003, 0.9987}, {-1.9995, -2.002}}};

TEST(SlowAverage, OfEqualWeightsDoesNotStall) {
  on_each_isa([] {
    for (const auto &[from, to] : kDrifts) {
      std::vector<float> params(kDrifting);
      Handle swa("sgd", kDrifting, {{"swa", 1}});
      drift(100'000, swa, params, from, to);
      EXPECT_THAT(swa.eval(params), Each(FloatNear((from + to) / 2, 3e-6F)));

      Handle asgd("asgd", kDrifting, {{"t0", 0}, {"lambd", 0}});
      drift(100'000, asgd, params, from, to);
      EXPECT_THAT(asgd.state()["ax"], Each(DoubleNear((from + to) / 2, 3e-6)));
    }
  });
}

TEST(SlowAverage, ThatDecaysDoesNotStall) {
  on_each_isa([] {
    for (const auto &[decay, steps] : {std::pair{0.99999, 25'000}, {0.999, 25'000}}) {
      for (const auto &[from, to] : kDrifts) {
        Handle handle("sgd", kDrifting, {{"ema_decay", decay}});
        std::vector<float> params(kDrifting);
        drift(1, handle, params, from, from);
        drift(steps, handle, params, to, to);
        const double expected = to + (from - to) * std::pow(decay, steps);
        EXPECT_THAT(handle.eval(params), Each(FloatNear(expected, 2e-6F))) << decay;
      }
    }
  });
}

TEST(SlowAverage, OfATensorThatOftenStandsStillDoesNotStall) {
  Handle handle(
      Model{{{"all", "sgd", {}, {{"idle", {1}}, {"busy", {1}}}}}, {{"ema_decay", 0.99999}}});
  std::vector<float> idle = {1};
  std::vector<float> busy = {1};
  const std::vector<float> zero = {0};
  for (int step = 0; step <= 24'000; ++step) {
    opt_buffers first = buffers(idle, zero);
    if (step % 3 != 0) {
      first.grads = nullptr;
      first.grad_count = 0;
    }
    handle.step({first, buffers(busy, zero)}).or_throw();
    idle = {1.002F};
  }
  const double expected = 1.002 - 0.002 * std::pow(0.99999, 24'000);
  EXPECT_NEAR(handle.eval(Array(OPT_F32, 1, 1.002), 0)[0], expected, 2e-6);
}

TEST(SlowAverage, OfWeightsThatStandStillIsExact) {
  on_each_isa([] {
    std::vector<float> params = {1, -2, 0.1F, 0, 3e38F, std::nextafter(1.0F, 0.0F)};
    Handle handle("sgd", params.size(), {{"ema_decay", 0.999}});
    repeat(10'000, handle, params, 0);
    EXPECT_EQ(handle.eval(params), params);
  });
}

TEST(SlowAverage, OfScheduleFreeFollowsALateMove) {
  on_each_isa([] {
    Handle handle("schedule_free_sgd", kDrifting, {{"lr", 1e-3}});
    std::vector<float> params(kDrifting, 1);
    repeat(50'000, handle, params, 0);
    repeat(1, handle, params, -1);
    repeat(50'000, handle, params, 0);
    EXPECT_THAT(handle.eval(params), Each(FloatNear(1.0005F, 2e-6F)));
  });
}

TEST(Adagrad, CountsGradientsFarSmallerThanItsSum) {
  on_each_isa([] {
    for (const char *rule : {"adagrad", "rowwise_adagrad"}) {
      for (const std::vector<size_t> &shape :
           {std::vector<size_t>{kDrifting}, {3, 7}, {1, kDrifting}}) {
        Handle handle(Format{OPT_F32, OPT_F32}.model(rule, {}, {shape}));
        std::vector<float> params(kDrifting);
        repeat(1, handle, params, 1024);
        repeat(16'000, handle, params, 0.125);
        EXPECT_THAT(handle.state()["sum"], Each(DoubleNear(0x1p20 + 250, 1))) << rule;
      }
    }
  });
}

TEST(SmallDecay, IsNotRoundedAway) {
  constexpr size_t kMany = 1024;
  constexpr int kSteps = 2000;
  const std::vector<float> noise = random_floats(kMany * kSteps, 1);
  const auto mean_weight = [&](const std::string &rule, Options options, double decay, bool moves) {
    options.insert(options.end(), {{"lr", 1e-4}, {"weight_decay", decay}});
    Handle handle(rule, kMany, options);
    std::vector<float> params(kMany, 0.75);
    const std::vector<float> zeros(kMany);
    for (size_t step = 0; step < kSteps; ++step) {
      const float *grads = moves ? &noise[kMany * step] : zeros.data();
      call(opt_step, handle.raw(), params.data(), grads, kMany).or_throw();
    }
    return mean(params);
  };
  const Options decoupled = {{"decoupled_weight_decay", 1}};
  const std::map<std::string, Options> rules = {
      {"sgd", {}},  {"adam", decoupled},  {"adamw", {}},   {"nadam", decoupled},
      {"lion", {}}, {"radam", decoupled}, {"ademamix", {}}};
  on_each_isa([&] {
    for (const auto &[rule, options] : rules) {
      for (const bool moves : {false, true}) {
        const double without = mean_weight(rule, options, 0, moves);
        // A tenth of a unit in the last place at each step, and a little over one.
        for (const double decay : {1e-4, 1e-3}) {
          const double lost = without - mean_weight(rule, options, decay, moves);
          EXPECT_NEAR(lost / (0.75 * 1e-4 * decay * kSteps), 1, 0.05)
              << rule << ", decay " << decay << (moves ? "" : ", no gradient");
        }
      }
    }
  });
}

TEST(ScheduleFree, KeepsItsAverageWhenMomentumChanges) {
  on_each_isa([] {
    Handle handle("schedule_free_sgd", kDrifting, {{"lr", 0.01}});
    std::vector<float> params(kDrifting);
    repeat(99, handle, params, 1);
    ASSERT_OK(handle.set("momentum", 0.1));
    repeat(1, handle, params, 1);
    EXPECT_THAT(handle.eval(params), Each(FloatNear(-0.505F, 1e-5F)));
  });
}

TEST(ScheduleFree, RefusesAMomentumThatWouldLoseItsAverage) {
  for (const auto &[rule, option] :
       {std::pair{"schedule_free_sgd", "momentum"}, {"schedule_free_adamw", "beta1"}}) {
    EXPECT_THAT(try_create(rule, 1, {{option, 1e-6}}), fails(OPT_ERR_VALUE, option));
    EXPECT_THAT(Handle(rule, 1).set(option, 1e-300), fails(OPT_ERR_VALUE, option));
    EXPECT_OK(try_build(Format{OPT_F64, OPT_F64}.model(rule, {{option, 1e-6}}, {{1}})));
  }
}

TEST(ScheduleFree, DoesNotPileUpTheRoundingOfItsParameters) {
  constexpr size_t kMany = 64;
  const std::vector<double> target = random_doubles(kMany, 1, 0.5, 1);
  const std::vector<double> noise = random_doubles(1 << 16, 2, -0.17, 0.17);
  const auto squared_error = [&](const char *rule, const Format &format) {
    Handle handle(format.model(rule, {}, {{kMany}}));
    Array params(format.param_type, kMany, 0.75);
    Array grads(OPT_F32, kMany, 0);
    for (size_t step = 0; step < 30'000; ++step) {
      const size_t start = step * 1031 % (noise.size() - kMany);
      for (size_t i = 0; i < kMany; ++i) grads.set(i, params[i] - target[i] + noise[start + i]);
      handle.step(params, grads).or_throw();
    }
    std::vector<double> errors = handle.eval(params).values();
    for (size_t i = 0; i < kMany; ++i) errors[i] = std::pow(errors[i] - target[i], 2);
    return mean(errors);
  };
  for (const char *rule : {"schedule_free_adamw", "schedule_free_sgd"}) {
    const double wide = squared_error(rule, {OPT_F32, OPT_F32});
    // Writing the result out rounds it once.
    EXPECT_LT(squared_error(rule, {OPT_BF16, OPT_F32}), 2 * wide + 0x1p-16 / 4) << rule;
    EXPECT_LT(squared_error(rule, {OPT_F16, OPT_F32}), 2 * wide + 0x1p-22 / 4) << rule;
  }
}

TEST(StochasticRounding, DoesNotRepeatAfterAReset) {
  constexpr size_t kMany = 2048;
  const std::vector<double> noise = random_doubles(kMany + 1000, 1, 0.5, 1.5);
  on_each_isa([&] {
    for (const char *rule : {"sgd", "lion"}) {
      for (const opt_type type : {OPT_BF16, OPT_F16}) {
        for (const opt_type grad_type : std::array<opt_type, 2>{OPT_F32, type}) {
          const double unit = type == OPT_BF16 ? 0x1p-8 : 0x1p-11;
          Handle handle(Format{type, grad_type}.model(
              rule, {{"lr", unit / 40}, {"weight_decay", 0}}, {{kMany}}));
          Array params(type, kMany, 1);
          const Array grads(grad_type, noise);
          for (size_t step = 0; step < 1000; ++step) {
            if (step % 10 == 0) call(opt_reset, handle.raw()).or_throw();
            const void *window = &grads.bytes()[step * size_of(grad_type)];
            handle.step({{params.data(), kMany, window, kMany, type, grad_type}}).or_throw();
          }
          // Each element makes about 25 moves of a unit, give or take 5.
          SCOPED_TRACE(std::string(rule) + " " + name_of(type) + " " + name_of(grad_type));
          EXPECT_NEAR((1 - mean(params.values())) / unit, 25, 0.5);
          EXPECT_THAT(params.values(), Each(DoubleNear(1 - 25 * unit, 24 * unit)));
        }
      }
    }
  });
}

// These rules take full steps along an average, however small it has become.
TEST(DecayingAverage, ReachesZeroAtTheSameStepOnEachIsa) {
  for (const char *rule : {"lion", "lamb"}) {
    std::vector<float> ends;
    on_each_isa([&] {
      Handle handle(rule, kDrifting, {{"lr", 1e-4}, {"weight_decay", 0}});
      std::vector<float> params(kDrifting, 1);
      repeat(1, handle, params, 1);
      repeat(30'000, handle, params, 0);
      EXPECT_THAT(handle.state()["exp_avg"], Each(0)) << rule;
      ends.push_back(params[0]);
    });
    EXPECT_THAT(ends, Each(FloatNear(ends.back(), 5e-4F))) << rule;
  }
}

}  // namespace
}  // namespace optstep::test
