// Reading, writing and resetting state, and the step counts.
#include <cmath>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(StateByRule);

std::vector<std::string> state_names(const Handle &handle) {
  std::vector<std::string> names;
  for (;;) {
    const char *name = nullptr;
    size_t count = 0;
    call(opt_state_at, handle.raw(), 0, names.size(), &name, &count).or_throw();
    if (name == nullptr) return names;
    names.emplace_back(name);
  }
}

void carry(const Training &from, size_t source, Training &to, size_t target) {
  for (const auto &[name, values] : from.handle.state(source)) {
    ASSERT_OK(write_state(to.handle, target, name, values)) << name;
  }
  to.params[target] = from.params[source];
}

TEST(State, IsListedInOrderAndCopiesOnceFilled) {
  Training run(one_vector("nadam", 3, {{"ema_decay", 0.5}}, {{"master_weights", 1}}, OPT_BF16));
  EXPECT_THAT(state_names(run.handle), testing::Not(testing::Contains("master")));
  ASSERT_OK(write_state(run.handle, 0, "master", {1, 2, 3}));
  EXPECT_THAT(state_names(run.handle), testing::Contains("master"));
  EXPECT_THAT(state_names(run.handle), testing::Not(testing::Contains("average")));
  run.train(1);
  const std::vector<std::string> names = state_names(run.handle);
  EXPECT_EQ(names[0], "step");
  EXPECT_THAT(names, testing::IsSupersetOf({"mu_product", "exp_avg", "exp_avg_sq", "average"}));
  const State state = run.handle.state();
  EXPECT_TRUE(std::is_partitioned(names.begin(), names.end(), [&](const std::string &name) {
    return state.at(name).size() == 1;
  }));
}

TEST(State, AnInitialValueStartsEverywhere) {
  constexpr size_t kSize = 5000;
  EXPECT_THAT(Handle("rprop", kSize, {{"lr", 0.1}}).state()["step_size"], testing::Each(0.1F));
  EXPECT_THAT(Handle("adagrad", kSize, {{"initial_accumulator_value", 0.1}}).state()["sum"],
              testing::Each(0.1F));
}

TEST(State, IsReadAndWrittenAsFloatToo) {
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    const Handle handle(one_vector("adam", 2, {}, {}, type));
    const std::vector<float> written = {0.1F, -2};
    std::vector<float> read(2);
    ASSERT_OK(call(opt_write_state, handle.raw(), 0, "exp_avg", written.data(), OPT_F32, 2));
    ASSERT_OK(call(opt_read_state, handle.raw(), 0, "exp_avg", read.data(), OPT_F32, 2));
    EXPECT_EQ(read, written);
    EXPECT_THAT(handle.state()["exp_avg"], testing::ElementsAre(0.1F, -2));
  }
}

TEST(State, ImpossibleValuesAndBadArgumentsAreRefused) {
  Training run(one_vector("adam", 2));
  run.train(1);
  const State before = run.snapshot();
  const std::vector<std::pair<const char *, std::vector<double>>> impossible = {
      {"exp_avg", {1, kNan}},  {"exp_avg", {1, -kInf}}, {"exp_avg", {1, 1e39}},
      {"exp_avg_sq", {1, -1}}, {"step", {1.5}},         {"step", {-1}},
      {"step", {1e300}},       {"step", {kNan}}};
  for (const auto &[name, values] : impossible) {
    EXPECT_THAT(write_state(run.handle, 0, name, values), fails(OPT_ERR_VALUE, name));
  }
  std::array<double, 2> memory{};
  const auto expect_refused = [&](size_t tensor, const char *name, opt_type type, size_t n,
                                  opt_status status) {
    EXPECT_THAT(call(opt_read_state, run.raw(), tensor, name, memory.data(), type, n),
                fails(status));
    EXPECT_THAT(call(opt_write_state, run.raw(), tensor, name, memory.data(), type, n),
                fails(status));
  };
  expect_refused(1, "exp_avg", OPT_F64, 2, OPT_ERR_ARGUMENT);
  expect_refused(0, "exp_avg", OPT_F64, 1, OPT_ERR_ARGUMENT);
  expect_refused(0, "exp_avg", OPT_BF16, 2, OPT_ERR_ARGUMENT);
  expect_refused(0, "max_exp_avg_sq", OPT_F64, 2, OPT_ERR_NAME);
  expect_refused(0, "average", OPT_F64, 2, OPT_ERR_NAME);
  const char *name = nullptr;
  size_t count = 0;
  EXPECT_THAT(call(opt_state_at, run.raw(), 1, 0, &name, &count), fails(OPT_ERR_ARGUMENT));
  EXPECT_THAT(call(opt_reset_tensor, run.raw(), 1), fails(OPT_ERR_ARGUMENT));
  EXPECT_THAT(call(opt_sync_params, run.raw(), 1), fails(OPT_ERR_ARGUMENT));
  EXPECT_TRUE(same_bits(run.snapshot(), before));
}

TEST_P(StateByRule, CarriesToAModelWithMoreTensors) {
  std::vector<Model> models = {
      matrices(rule(), {{"swa", 1}}), matrices(rule(), {}, {}, OPT_F64),
      matrices(rule(), {{"ema_decay", 0.5}}, {{"master_weights", 1}}, OPT_BF16),
      matrices(rule(), {}, {{"state_bits", 16}}), matrices(rule(), {}, {{"state_bits", 8}})};
  std::erase_if(models, [](const Model &model) { return try_build(model).status != OPT_OK; });
  ASSERT_GE(models.size(), 3U);
  for (Model &model : models) {
    for (const int steps : {0, 3}) {
      Training small(model);
      small.train(steps);
      Model larger = model;
      larger.groups.insert(larger.groups.begin(), {"new", "sgd", {}, {{"new", {6}}}});
      Training grown(larger);
      for (size_t i = 0; i < 3; ++i) carry(small, i, grown, i + 1);
      ASSERT_OK(call(opt_set_step, grown.raw(), steps));
      small.train(3);
      grown.train(3);
      for (size_t i = 0; i < 3; ++i) {
        EXPECT_TRUE(same_bits(grown.tensor_progress(i + 1), small.tensor_progress(i))) << steps;
      }
    }
  }
}

TEST(State, CarriesToALongerTensor) {
  Training small(one_vector("adamw", 5));
  Training grown(one_vector("adamw", 8));
  small.train(3);
  for (auto &[name, values] : small.handle.state()) {
    if (name != "step") values.resize(8);
    ASSERT_OK(write_state(grown.handle, 0, name, values));
  }
  for (size_t i = 0; i < 5; ++i) grown.params[0].set(i, small.params[0][i]);
  ASSERT_OK(call(opt_set_step, grown.raw(), 3));
  small.train(2);
  grown.train(2);
  std::vector<double> kept = grown.params[0].values();
  kept.resize(5);
  EXPECT_TRUE(same_bits(kept, small.params[0].values()));
}

TEST_P(StateByRule, ResettingATensorLeavesTheOthers) {
  Model model = matrices(rule(), {{"swa", 1}});
  model.groups[0].tensors.resize(1);
  model.groups.push_back({"other", rule(), {}, {{"other", {4, 4}}}});
  Training run(model);
  Training untouched(model);
  Training fresh(model);
  run.train(3);
  ASSERT_OK(call(opt_reset_tensor, run.raw(), 0));
  EXPECT_TRUE(same_bits(run.handle.state(0), fresh.handle.state(0)));
  fresh.params = run.params;
  for (int step = 0; step < 3; ++step) {
    run.train(1);
    fresh.grads = run.grads;
    ASSERT_OK(fresh.step());
  }
  untouched.train(6);
  EXPECT_TRUE(same_bits(run.tensor_progress(0), fresh.tensor_progress(0)));
  EXPECT_TRUE(same_bits(run.tensor_progress(1), untouched.tensor_progress(1)));
}

TEST_P(StateByRule, SyncRestartsEveryCopyOfTheWeights) {
  for (const size_t tensor : {size_t{1}, OPT_ALL_TENSORS}) {
    Training run(matrices(rule(), {{"ema_decay", 0.9}}, {{"master_weights", 1}}, OPT_BF16));
    run.train(3);
    const State neighbour = run.handle.state(0);
    const State before = run.handle.state(1);
    run.params[1] = Array(OPT_BF16, run.params[1].size(), 64);
    ASSERT_OK(call(opt_sync_params, run.raw(), tensor));
    EXPECT_EQ(run.handle.state(0) == neighbour, tensor == 1);
    for (const auto &[name, values] : run.handle.state(1)) {
      EXPECT_TRUE(name == "average_count" || values == before.at(name)) << name;
    }
    const auto edited = testing::Each(testing::DoubleNear(64, 4));
    EXPECT_THAT(run.handle.eval(run.params[1], 1).values(), edited);
    if (rule() == "ftrl") continue;  // whose step computes the weights anew
    run.train(1);
    State after = run.tensor_progress(1);
    for (const char *copy : {"params", "eval", "master", "average", "z", "p0", "ax"}) {
      EXPECT_THAT(after[copy], edited) << copy;
    }
  }
}

TEST_P(StateByRule, CountsGoOnPastEveryNarrowInteger) {
  for (const double count : {0x1p24, 0x1p31 - 1, 0x1p32, 0x1p53 - 1}) {
    Training run(matrices(rule()));
    run.train(1);
    ASSERT_OK(call(opt_set_step, run.raw(), static_cast<uint64_t>(count)));
    for (size_t i = 0; i < 3; ++i) ASSERT_OK(write_state(run.handle, i, "step", {count}));
    run.train(1);
    EXPECT_EQ(run.handle.get("step"), count + 1);
    EXPECT_EQ(run.handle.state(2)["step"][0], count + 1);
    EXPECT_THAT(join(run.params).values(), testing::Each(testing::DoubleNear(0, 4)));
  }
}

TEST(State, BiasCorrectionUsesTheWholeOfTheTensorsCount) {
  Handle handle("adam", 1, {{"lr", 1}});
  ASSERT_OK(write_state(handle, 0, "step", {0x1p32}));
  std::vector<float> params = {0};
  ASSERT_OK(handle.step(params, {1}));
  EXPECT_NEAR(params[0], -0.1 / std::sqrt(0.001), 1e-5);
}

TEST(GroupState, AWriteThroughOneTensorHoldsForAll) {
  Training run(matrices("prodigy"));
  run.train(2);
  for (const char *name : {"d", "d_max"}) ASSERT_OK(write_state(run.handle, 0, name, {0.25}));
  EXPECT_THAT(run.handle.state(2).at("d"), testing::ElementsAre(0.25));
  run.train(1);
  EXPECT_THAT(run.handle.state(1).at("d"), testing::ElementsAre(testing::Ge(0.25)));
}

}  // namespace
}  // namespace optstep::test
