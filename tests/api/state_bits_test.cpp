// State in 16 and 8 bits, and the memory that state takes.
#include <cmath>

#include "api/suites.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(StateBitsByRule);
EACH_ISA_SUITE(StateBits);

Model block_model(const std::string &rule, double bits, size_t rows) {
  Model model = matrices(rule, {}, {{"state_bits", bits}, {"weight_decay", 0}});
  model.groups[0].tensors = {{"matrix", {rows, 256}}};
  return model;
}

// Those of 16 and 8 that the rule takes.
std::vector<double> narrow_widths(const std::string &rule) {
  std::vector<double> widths;
  for (const double bits : {16, 8}) {
    const Outcome outcome = try_build(block_model(rule, bits, 1));
    if (outcome.status == OPT_OK) {
      widths.push_back(bits);
    } else {
      EXPECT_THAT(outcome, fails(OPT_ERR_VALUE, "state_bits"));
    }
  }
  return widths;
}

// How far each parameter moves in one step.
std::vector<double> stride(Training &run) {
  std::vector<double> distances = run.params[0].values();
  run.step().or_throw();
  for (size_t i = 0; i < distances.size(); ++i) {
    distances[i] = std::abs(run.params[0][i] - distances[i]);
  }
  return distances;
}

TEST(StateBitsOption, IsRefusedWhereItCouldDoNothing) {
  const auto refused = fails(OPT_ERR_VALUE, "state_bits");
  EXPECT_THAT(try_create("adam", 4, {{"state_bits", 12}}), refused);
  EXPECT_THAT(try_create("sgd", 4, {{"state_bits", 16}}), refused);
  EXPECT_THAT(try_create("adagrad", 4, {{"state_bits", 8}}), refused);
  EXPECT_THAT(try_build(matrices("adam", {}, {{"state_bits", 16}}, OPT_F64)),
              fails(OPT_ERR_UNSUPPORTED, "state_bits"));
}

TEST(StateBytes, CountEverySlot) {
  constexpr size_t kSize = 1 << 20;
  const std::vector<std::pair<Model, double>> bytes_per_parameter = {
      {one_vector("sgd", kSize), 0},
      {one_vector("sgd", kSize, {{"swa", 1}}), 4},
      {one_vector("sgd", kSize, {{"accumulate", 1}}), 4},
      {one_vector("sgd", kSize, {}, {{"master_weights", 1}}, OPT_F16), 4},
      {one_vector("adamw", kSize), 8},
      {one_vector("adamw", kSize, {}, {}, OPT_BF16), 8},
      {one_vector("adamw", kSize, {}, {}, OPT_F64), 16},
      {one_vector("adamw", kSize, {}, {{"amsgrad", 1}}), 12},
      {one_vector("adamw", kSize, {}, {{"state_bits", 16}}), 4},
      {one_vector("adamw", kSize, {}, {{"state_bits", 8}}), 2},
  };
  for (const auto &[model, bytes] : bytes_per_parameter) {
    EXPECT_THAT(Handle(model).get("state_bytes") / kSize,
                testing::AllOf(testing::Ge(bytes), testing::Le(bytes + 0.1)));
  }
}

TEST_P(StateBitsByRule, TakeLessMemoryAndTravelAsFar) {
  const auto travel = [](double bits) {
    Training run(block_model(rule(), bits, 5));
    run.params[0] = Array(OPT_F32, run.params[0].size(), 0x1p-10);
    for (int step = 0; step < 30; ++step) {
      run.grads[0] = Array(OPT_F32, random_doubles(run.grads[0].size(), step, -0.5, 1.5));
      run.step().or_throw();
    }
    return std::pair{0x1p-10 - mean(run.params[0].values()), run.handle.get("state_bytes")};
  };
  const auto [wide_distance, wide_bytes] = travel(32);
  for (const double bits : narrow_widths(rule())) {
    const auto [distance, bytes] = travel(bits);
    EXPECT_NEAR(distance / wide_distance, 1, 0.1) << bits;
    EXPECT_LT(bytes, wide_bytes);
  }
}

TEST_P(StateBitsByRule, AnOutlierDoesNotBlowUpItsNeighbours) {
  const auto largest_step = [](double bits, double outlier) {
    Training run(block_model(rule(), bits, 1));
    run.grads[0] = Array(OPT_F32, 256, 0);
    run.grads[0].set(0, outlier);
    run.grads[0].set(1, 1e-6);
    double largest = 0;
    for (int step = 0; step < 30; ++step) {
      const std::vector<double> distances = stride(run);
      largest = std::max(largest, *std::max_element(distances.begin(), distances.end()));
    }
    return largest;
  };
  for (const double bits : narrow_widths(rule())) {
    for (const double outlier : {1.0, 1e8}) {
      EXPECT_LE(largest_step(bits, outlier), 2 * largest_step(32, outlier)) << bits;
    }
  }
}

TEST_P(StateBitsByRule, ZeroGradientsMoveNothing) {
  for (const double bits : narrow_widths(rule())) {
    Training run(block_model(rule(), bits, 1));
    run.grads[0] = Array(OPT_F32, 256, 0);
    for (int step = 0; step < 3; ++step) EXPECT_THAT(stride(run), testing::Each(0)) << bits;
  }
}

TEST_P(StateBits, ASlowAverageDoesNotStall) {
  const auto late_mean_step = [](double bits) {
    constexpr size_t kSize = 1024;
    constexpr int kLoud = 1000;
    constexpr int kQuiet = 4000;
    Handle handle("adam", kSize, {{"state_bits", bits}});
    const std::vector<float> loud = random_floats(64 * kSize, 1, -10, 10);
    const std::vector<float> quiet = random_floats(64 * kSize, 2);
    double sum = 0;
    for (size_t step = 0; step < kLoud + kQuiet; ++step) {
      std::vector<float> params(kSize);
      const float *grads = &(step < kLoud ? loud : quiet)[step * 1031 % (63 * kSize)];
      call(opt_step, handle.raw(), params.data(), grads, kSize).or_throw();
      if (step < kLoud + kQuiet - 100) continue;
      for (const float param : params) sum += std::abs(param);
    }
    return sum;
  };
  const double wide = late_mean_step(32);
  for (const double bits : {16, 8}) EXPECT_NEAR(late_mean_step(bits) / wide, 1, 0.1) << bits;
}

TEST_P(StateBits, WrittenValuesAreReadBackToTheirPrecision) {
  for (const auto &[bits, precision] : {std::pair{16.0, 0x1p-7}, {8.0, 0x1p-2}}) {
    const Handle handle("adam", 700, {{"state_bits", bits}});
    for (const auto &[name, values] :
         State{{"exp_avg", random_doubles(700, 1)}, {"exp_avg_sq", random_doubles(700, 2, 0, 1)}}) {
      ASSERT_OK(write_state(handle, 0, name, values));
      EXPECT_TRUE(all_near(handle.state()[name], values, 0, precision)) << name;
    }
  }
}

TEST_P(StateBits, StayFiniteAtTheLargestGradients) {
  for (const double bits : {16, 8}) {
    Handle handle("adam", 300, {{"state_bits", bits}, {"beta2", 0.1}});
    std::vector<float> params(300);
    for (int step = 0; step < 20; ++step) {
      ASSERT_OK(handle.step(params, std::vector(300, 1.8446e19F)));
    }
    EXPECT_THAT(handle.state()["exp_avg_sq"], testing::Each(testing::Lt(kInf))) << bits;
    EXPECT_THAT(params, testing::Each(testing::FloatNear(-0.02F, 0.01F))) << bits;
  }
}

}  // namespace
}  // namespace optstep::test
