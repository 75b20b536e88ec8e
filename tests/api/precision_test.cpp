// 16-bit parameters and gradients: conversion, stochastic rounding and master weights.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(PrecisionByRule);
EACH_ISA_SUITE(Precision);

constexpr std::array<opt_type, 2> kHalfTypes = {OPT_BF16, OPT_F16};

// Whether each element of `rounded` is within one unit in the last place of `exact`.
testing::AssertionResult within_one_unit(const Array &rounded, const Array &exact) {
  return all_near(rounded.values(), exact.values(), 0x1p-24,
                  rounded.type() == OPT_BF16 ? 0x1p-7 : 0x1p-10);
}

void widen(const std::vector<Array> &from, std::vector<Array> &to) {
  for (size_t i = 0; i < from.size(); ++i) to[i] = Array(OPT_F32, from[i].values());
}

Array every_finite_value(opt_type type) {
  std::vector<double> values;
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const float value = (type == OPT_BF16 ? from_bf16 : from_f16)(static_cast<uint16_t>(bits));
    // Float's own subnormals are flushed.
    if (std::isnormal(value)) values.push_back(value);
  }
  return {type, values};
}

TEST_P(PrecisionByRule, EachPairOfTypesRoundsTheFloatStep) {
  for (const opt_type param_type : {OPT_F32, OPT_BF16, OPT_F16}) {
    for (const opt_type grad_type : {OPT_F32, OPT_BF16, OPT_F16}) {
      SCOPED_TRACE(std::string(name_of(param_type)) + " " + name_of(grad_type));
      Training wide(matrices(rule(), {}, {{"lr", 0.05}}));
      Model model = wide.model;
      for (Tensor &tensor : model.groups[0].tensors) {
        tensor.param_type = param_type;
        tensor.grad_type = grad_type;
      }
      Training narrow(model);
      const bool has_master = rule().starts_with("schedule_free") && param_type != OPT_F32;
      for (int step = 0; step < 3; ++step) {
        if (step == 0 || !has_master) widen(narrow.params, wide.params);
        narrow.train(1);
        widen(narrow.grads, wide.grads);
        ASSERT_OK(wide.step());
        EXPECT_TRUE(param_type == OPT_F32
                        ? same_bits(join(narrow.params), join(wide.params))
                        : within_one_unit(join(narrow.params), join(wide.params)));
      }
      State state = narrow.handle.state(1);
      EXPECT_EQ(state.erase("master") == 1, has_master);
      EXPECT_TRUE(same_bits(state, wide.handle.state(1)));
    }
  }
}

TEST_P(PrecisionByRule, MasterWeightsFollowTheFloatRunExactly) {
  for (const opt_type type : kHalfTypes) {
    Training narrow(matrices(rule(), {}, {{"master_weights", 1}, {"weight_decay", 0.1}}, type));
    Training wide(matrices(rule(), {}, {{"weight_decay", 0.1}}));
    widen(narrow.params, wide.params);
    for (int step = 0; step < 4; ++step) {
      narrow.train(1);
      widen(narrow.grads, wide.grads);
      ASSERT_OK(wide.step());
    }
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(same_bits(narrow.handle.state(i)["master"], wide.params[i].values()));
      EXPECT_TRUE(same_bits(narrow.params[i], Array(type, wide.params[i].values())));
    }
  }
}

TEST_P(PrecisionByRule, EpsIsNotLostInFp16) {
  for (const auto &[param, grad] : {std::pair{1.0, 0.0}, {0x1p-24, 0x1p-24}}) {
    Training run(matrices(rule(), {}, {{"weight_decay", 0}}, OPT_F16));
    for (Array &params : run.params) params = Array(OPT_F16, params.size(), param);
    for (Array &grads : run.grads) grads = Array(OPT_F16, grads.size(), grad);
    ASSERT_OK(run.step());
    const bool moves = grad != 0 || rule() == "asgd";      // which decays by `lambd`
    const double expected = rule() == "ftrl" ? 0 : param;  // it computes the weights anew
    EXPECT_THAT(join(run.params).values(),
                testing::Each(testing::DoubleNear(expected, moves ? 0.2 : 0)));
  }
}

TEST_P(Precision, EveryValueIsReadExactlyAndSurvivesAStepOfZero) {
  for (const opt_type type : kHalfTypes) {
    const Array values = every_finite_value(type);
    const size_t n = values.size();
    Array params = values;
    ASSERT_OK(Handle(one_vector("sgd", n, {}, {}, type)).step(params, Array(type, n, 0)));
    EXPECT_TRUE(same_bits(params, values));

    Handle ascent(Model{{{"all", "sgd", {{"lr", 1}, {"maximize", 1}}, {{"w", {n}, OPT_F32, type}}}},
                        {{"check_finite", 0}}});
    Array read(OPT_F32, n, 0);
    ASSERT_OK(ascent.step(read, values));
    EXPECT_TRUE(same_bits(read.values(), values.values()));
  }
}

TEST_P(Precision, AMasterWeightRoundsToNearestAroundEveryTie) {
  for (const opt_type type : kHalfTypes) {
    std::vector<double> grid = every_finite_value(type).values();
    std::ranges::sort(grid);
    std::vector<double> wanted;
    for (size_t i = 1; i < grid.size(); ++i) {
      const auto tie = static_cast<float>((grid[i - 1] + grid[i]) / 2);
      if (std::abs(tie) < 2 * FLT_MIN) continue;
      wanted.insert(wanted.end(),
                    {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
    }
    const size_t n = wanted.size();
    const Options ascent = {{"lr", 1}, {"maximize", 1}, {"master_weights", 1}};
    Handle handle(
        Model{{{"all", "sgd", ascent, {{"w", {n}, type, OPT_F32}}}}, {{"check_finite", 0}}});
    Array params(type, n, 0);
    ASSERT_OK(handle.step(params, Array(OPT_F32, wanted)));
    EXPECT_TRUE(same_bits(params, Array(type, wanted))) << name_of(type);
  }
}

TEST_P(Precision, SmallUpdatesAreNotLost) {
  constexpr size_t kSize = 65536;
  for (const opt_type type : kHalfTypes) {
    Handle handle(one_vector("adamw", kSize, {}, {{"lr", 1e-4}, {"weight_decay", 0}}, type));
    Array params(type, kSize, 1);
    const Array grads(type, kSize, 1);
    for (int step = 0; step < 1000; ++step) ASSERT_OK(handle.step(params, grads));
    const std::vector<double> values = params.values();
    EXPECT_NEAR(mean(values), 0.9, 0.005) << name_of(type);
    // Each element has luck of its own at each step: six deviations of its random walk.
    EXPECT_THAT(values, testing::Each(testing::DoubleNear(0.9, 6 * std::sqrt(0.1 * 0x1p-8))));
  }
}

TEST_P(Precision, RoundingIsUnbiasedAndPicksANeighbour) {
  constexpr size_t kSize = 65536;
  const std::vector<std::tuple<opt_type, double, double>> neighbours = {
      {OPT_BF16, 1, 0x1p-7},   {OPT_BF16, -1, -0x1p-7}, {OPT_F16, 1, 0x1p-10},
      {OPT_F16, -1, -0x1p-10}, {OPT_F16, 0, 0x1p-24},   {OPT_F16, -0x1p-20, -0x1p-24}};
  for (const auto &[type, start, unit] : neighbours) {
    for (const double fraction : {0.03125, 0.5, 0.875}) {
      Handle handle(one_vector("sgd", kSize, {}, {{"lr", fraction}}, type));
      Array params(type, kSize, start);
      ASSERT_OK(handle.step(params, Array(type, kSize, -unit)));
      const std::vector<double> values = params.values();
      const auto moved = std::count(values.begin(), values.end(), start + unit);
      EXPECT_EQ(moved + std::count(values.begin(), values.end(), start), kSize);
      EXPECT_NEAR(static_cast<double>(moved) / kSize, fraction, 0.01) << start << " " << unit;
    }
  }
}

TEST_P(Precision, RandomBitsDependOnSeedStepAndName) {
  const auto rounded = [](double seed, double step, const char *name) {
    Handle handle(Model{{{"all", "sgd", {{"lr", 0.003}}, {{name, {4096}, OPT_BF16, OPT_BF16}}}},
                        {{"seed", seed}}});
    call(opt_set_step, handle.raw(), static_cast<uint64_t>(step)).or_throw();
    write_state(handle, 0, "step", {step}).or_throw();
    Array params(OPT_BF16, 4096, 1);
    handle.step(params, Array(OPT_BF16, 4096, -1)).or_throw();
    return params;
  };
  const Array first = rounded(0, 0, "a");
  EXPECT_TRUE(same_bits(first, rounded(0, 0, "a")));
  for (const Array &other : {rounded(1, 0, "a"), rounded(0x1p32, 0, "a"), rounded(0, 1, "a"),
                             rounded(0, 0x1p32, "a"), rounded(0, 0, "b")}) {
    EXPECT_FALSE(same_bits(first, other));
  }
}

TEST_P(Precision, AFiniteFp16ParameterNeverBecomesInf) {
  for (const double master : {0, 1}) {
    for (const double lr : {1e-4, 10.0}) {
      for (const double edge : {65504, -65504}) {
        Handle handle(
            one_vector("sgd", 300, {}, {{"lr", lr}, {"master_weights", master}}, OPT_F16));
        Array params(OPT_F16, 300, edge);
        ASSERT_OK(handle.step(params, Array(OPT_F16, 300, -edge)));
        EXPECT_THAT(params.values(), testing::Each(edge));
        EXPECT_THAT(handle.eval(params).values(), testing::Each(edge));
      }
    }
  }
}

TEST_P(Precision, AnFp16MaskStaysInfinite) {
  for (const double master : {0, 1}) {
    Handle handle(one_vector("sgd", 300, {}, {{"master_weights", master}}, OPT_F16));
    Array params(OPT_F16, 300, -INFINITY);
    for (int step = 0; step < 2; ++step) ASSERT_OK(handle.step(params, Array(OPT_F16, 300, 1)));
    EXPECT_THAT(params.values(), testing::Each(-INFINITY)) << master;
  }
}

TEST_P(Precision, RoundingDoesNotHideANan) {
  for (const opt_type type : kHalfTypes) {
    for (const opt_type grad_type : {OPT_F32, OPT_F16}) {
      Handle handle(
          Model{{{"all", "sgd", {}, {{"w", {300}, type, grad_type}}}}, {{"check_finite", 0}}});
      Array params(type, 300, 1);
      Array grads(grad_type, 300, 0);
      // Every bit of the payload is set, so a carry would wrap it. The signs alternate.
      const std::span bytes(static_cast<uint8_t *>(grads.data()), grads.bytes().size());
      const size_t pair = 2 * size_of(grad_type);
      for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = i % pair == pair - 1 ? 0x7f : 0xff;
      ASSERT_OK(handle.step(params, grads));
      EXPECT_THAT(params.values(), testing::Each(testing::IsNan()))
          << name_of(type) << " from " << name_of(grad_type);
    }
  }
}

TEST_P(Precision, DoubleKeepsWhatFloatWouldLose) {
  Handle handle(one_vector("adam", 3, {}, {{"lr", 1e-12}, {"eps", 1e-100}}, OPT_F64));
  Array params(OPT_F64, 3, 1);
  ASSERT_OK(handle.step(params, Array(OPT_F64, 3, 1e-60)));
  EXPECT_DOUBLE_EQ(params[2], 1 - 1e-12);
  EXPECT_NEAR(handle.state()["exp_avg_sq"][2], 1e-123, 1e-137);
}

TEST_P(Precision, AMaskOfMinusInfinityStaysWithoutDecay) {
  for (const char *rule : {"sgd", "adam"}) {
    std::vector<float> params = {-INFINITY, 1};
    Handle handle(rule, 2, {{"clip_norm", 1}, {"ema_decay", 0.9}});
    for (int step = 0; step < 3; ++step) ASSERT_OK(handle.step(params, {0, 5}));
    EXPECT_EQ(params[0], -INFINITY) << rule;
    EXPECT_EQ(handle.eval(Array(OPT_F32, std::vector<double>{params[0], params[1]}))[0], -INFINITY)
        << rule;
  }
}

TEST(MasterWeights, NeedASixteenBitTensor) {
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    EXPECT_THAT(try_build(matrices("adam", {}, {{"master_weights", 1}}, type)),
                fails(OPT_ERR_VALUE, "master_weights"));
  }
}

}  // namespace
}  // namespace optstep::test
