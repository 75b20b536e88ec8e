// Tensors, groups and the buffers of a step.
#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(ModelByRule);

Outcome try_tensors(const std::vector<Tensor> &tensors, const char *rule = "adam") {
  return try_build({{{"all", rule, {}, tensors}}});
}

TEST(Description, IsChecked) {
  const std::string longest(1024, 'n');
  EXPECT_OK(try_tensors({{longest, {2}}, {"größe", std::vector<size_t>(8, 2)}, {"scalar", {}}}));
  const auto refused = [](const char *text) { return fails(OPT_ERR_ARGUMENT, text); };
  EXPECT_THAT(try_tensors({{"", {2}}}), refused("name"));
  EXPECT_THAT(try_tensors({{longest + "n", {2}}}), refused("name"));
  EXPECT_THAT(try_tensors({{"caf\xe9", {2}}}), refused("UTF-8"));
  EXPECT_THAT(try_tensors({{"twice", {2}}, {"twice", {3}}}), refused("twice"));
  EXPECT_THAT(try_tensors({{"deep", std::vector<size_t>(9, 1)}}), refused("deep"));
  EXPECT_THAT(try_tensors({{"w", {2}, OPT_F64, OPT_F32}}), fails(OPT_ERR_UNSUPPORTED, "f64"));
  EXPECT_THAT(try_tensors({{"w", {2}, OPT_BF16, OPT_F64}}), fails(OPT_ERR_UNSUPPORTED, "f64"));
  EXPECT_THAT(try_tensors({{"w", {2}, 4, OPT_F32}}), refused("type"));
  EXPECT_THAT(try_tensors({{"w", {2}, OPT_F32, -1}}), refused("type"));
  EXPECT_THAT(try_tensors({{"w", {2}, OPT_F32, OPT_F32, 2}}), refused("layout"));
  EXPECT_THAT(try_build({{{"twin", "sgd", {}, {{"a", {1}}}}, {"twin", "sgd", {}, {{"b", {1}}}}}}),
              refused("twin"));
  EXPECT_THAT(try_build({}), fails(OPT_ERR_SEQUENCE, "tensor"));
}

TEST(Description, TensorsAreNumberedInOrder) {
  const Training run(matrices("sgd"));
  for (size_t i = 0; i < run.tensors.size(); ++i) {
    size_t found = SIZE_MAX;
    EXPECT_OK(call(opt_find_tensor, run.raw(), run.tensors[i].name.c_str(), &found));
    EXPECT_EQ(found, i);
  }
}

TEST_P(ModelByRule, AnEmptyTensorIsHarmless) {
  Model model = matrices(rule(), {{"ema_decay", 0.9}});
  Training plain(model);
  model.groups[0].tensors.push_back({"no_rows", {0, 4}});
  model.groups[0].tensors.push_back({"no_columns", {4, 0}});
  Training run(model);
  plain.train(2);
  run.train(2);
  EXPECT_TRUE(same_bits(join(run.params), join(plain.params)));
  EXPECT_TRUE(same_bits(run.handle.eval(join(run.params)), plain.handle.eval(join(plain.params))));
}

TEST_P(ModelByRule, AnEmptyGroupIsHarmless) {
  Training plain(matrices("adam", {{"clip_norm", 1}}));
  Model model = plain.model;
  model.groups.insert(model.groups.begin(),
                      {"empty", rule(), {{"state_bits", 8}, {"master_weights", 1}}});
  Training run(model);
  ASSERT_OK(run.step_in_parts(run.buffers()));
  run.train(1);
  plain.train(2);
  EXPECT_TRUE(same_bits(run.progress(), plain.progress()));
}

TEST_P(ModelByRule, AFlatBufferGivesTheBitsOfSeparateOnes) {
  for (const opt_type type : {OPT_F32, OPT_F64, OPT_BF16}) {
    SCOPED_TRACE(name_of(type));
    Training separate(matrices(rule(), {{"clip_norm", 1}, {"ema_decay", 0.5}}, {}, type));
    Handle flat(separate.model);
    Array params = join(separate.params);
    for (int step = 0; step < 3; ++step) {
      separate.train(1);
      ASSERT_OK(flat.step(params, join(separate.grads)));
    }
    EXPECT_TRUE(same_bits(params, join(separate.params)));
    std::vector<Array> weights;
    for (size_t i = 0; i < 3; ++i) weights.push_back(separate.handle.eval(separate.params[i], i));
    EXPECT_TRUE(same_bits(flat.eval(params), join(weights)));
  }
}

TEST_P(ModelByRule, AGroupStepsAsItWouldAlone) {
  Training alone(matrices(rule(), {}, {{"lr", 0.02}}, OPT_BF16));
  Training other(one_vector("adagrad", 5000, {}, {{"maximize", 1}}, OPT_F64));
  Model model{{other.model.groups[0], alone.model.groups[0]}};
  model.groups[0].name = "other";
  Training both(model);
  for (Training *run : {&alone, &other, &both}) run->train(3);
  EXPECT_TRUE(same_bits(both.tensor_progress(0), other.tensor_progress(0)));
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(same_bits(both.tensor_progress(i + 1), alone.tensor_progress(i)));
  }
}

TEST_P(ModelByRule, ColumnMajorIsRowMajorOfTheReversedShape) {
  Training rows(matrices(rule()));
  Model model = rows.model;
  if (has_option(rule(), "outputs_last")) model.groups[0].options.push_back({"outputs_last", 1});
  for (Tensor &tensor : model.groups[0].tensors) {
    std::swap(tensor.shape[0], tensor.shape[1]);
    tensor.layout = OPT_COLUMN_MAJOR;
  }
  Training columns(model);
  rows.train(3);
  columns.train(3);
  EXPECT_TRUE(same_bits(columns.progress(), rows.progress()));
}

TEST_P(ModelByRule, ATensorWithoutAGradientStandsStillWithItsCount) {
  Training run(matrices(rule(), {}, {{"weight_decay", 0.1}}));
  Training steady(run.model);
  run.train(1);
  State before = run.tensor_progress(1);
  std::vector<opt_buffers> entries = run.buffers();
  entries[1] = {};
  ASSERT_OK(run.handle.step(entries));
  EXPECT_EQ(run.handle.get("step"), 2);
  EXPECT_EQ(run.handle.state(0)["step"][0], 2);
  State after = run.tensor_progress(1);
  for (const char *name : {"params", "eval", "step"}) {
    EXPECT_TRUE(same_bits(after[name], before[name])) << name;
  }
  if (rule() == "prodigy") return;  // its step size belongs to the group

  EXPECT_TRUE(same_bits(after, before));
  steady.train(2);
  run.draw(1);
  ASSERT_OK(run.step());
  EXPECT_TRUE(same_bits(run.tensor_progress(1), steady.tensor_progress(1)));
}

TEST_P(ModelByRule, AFrozenGroupStandsStillAndThawsWhereItWas) {
  Training steady(matrices(rule(), {}, {{"weight_decay", 0.1}}));
  Model model = steady.model;
  model.groups.push_back({"head", "sgd", {}, {{"head", {4}}}});
  Training run(model);
  run.train(1);
  ASSERT_OK(run.handle.set("frozen", 1, "all"));
  run.train(2);
  run.grads[0].set(0, kNan);
  run.grads[3] = Array(OPT_F32, 4, 1);
  std::vector<opt_buffers> entries = run.buffers();
  entries[1].params = nullptr;
  ASSERT_OK(run.handle.step(entries));
  EXPECT_EQ(run.handle.get("grad_norm"), 2);

  ASSERT_OK(run.handle.set("frozen", 0, "all"));
  run.draw(1);
  ASSERT_OK(run.step());
  steady.train(2);
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(same_bits(run.tensor_progress(i), steady.tensor_progress(i)));
  }
}

TEST_P(ModelByRule, TiedWeightsAreRefused) {
  Training run(
      Model{{{"all", rule(), {}, {{"input", {4, 4}}, {"x", {4, 4}}, {"output", {4, 4}}}}}});
  run.train(1);
  std::vector<float> memory(32, 1);
  std::vector<opt_buffers> entries = run.buffers();
  const State before = run.snapshot();
  for (const auto &[input, output] : {std::pair{0, 0}, {0, 15}, {15, 0}}) {
    entries[0].params = &memory[input];
    entries[2].params = &memory[output];
    EXPECT_THAT(run.handle.step(entries), testing::AllOf(fails(OPT_ERR_ARGUMENT, "input"),
                                                         fails(OPT_ERR_ARGUMENT, "output")));
  }
  EXPECT_TRUE(same_bits(run.snapshot(), before));
  EXPECT_THAT(memory, testing::Each(1));
  entries[0].params = &memory[16];
  EXPECT_OK(run.handle.step(entries));
}

TEST(Buffers, ParametersMayNotBeTheirOwnGradient) {
  Handle handle("sgd", 4);
  std::vector<float> memory(8, 1);
  for (const size_t offset : {0, 3}) {
    EXPECT_THAT(call(opt_step, handle.raw(), memory.data(), &memory[offset], 4),
                fails(OPT_ERR_ARGUMENT, "overlap"));
  }
  EXPECT_OK(call(opt_step, handle.raw(), memory.data(), &memory[4], 4));
}

TEST(Buffers, AreCheckedAgainstTheDescription) {
  Training run(matrices("adam"));
  const State before = run.snapshot();
  const auto expect_refused = [&](void (*spoil)(opt_buffers &)) {
    std::vector<opt_buffers> entries = run.buffers();
    spoil(entries[2]);
    EXPECT_THAT(run.handle.step(entries), fails(OPT_ERR_ARGUMENT, "third"));
  };
  expect_refused([](opt_buffers &entry) { --entry.param_count; });
  expect_refused([](opt_buffers &entry) { ++entry.grad_count; });
  expect_refused([](opt_buffers &entry) { entry.param_type = OPT_BF16; });
  expect_refused([](opt_buffers &entry) { entry.grad_type = OPT_F64; });
  expect_refused([](opt_buffers &entry) { entry.grad_type = 99; });
  expect_refused([](opt_buffers &entry) { entry.params = nullptr; });
  for (const size_t count : {0, 1, 2, 4}) {
    std::vector<opt_buffers> entries = run.buffers();
    entries.resize(count);
    EXPECT_THAT(run.handle.step(entries), fails(OPT_ERR_ARGUMENT)) << count;
  }
  EXPECT_TRUE(same_bits(run.snapshot(), before));
}

TEST(Buffers, OneEntryCannotHoldMixedTypes) {
  Handle handle(Model{{{"all", "sgd", {}, {{"a", {2}}, {"b", {2}, OPT_F32, OPT_F16}}}}});
  std::vector<float> params(4);
  EXPECT_THAT(handle.step(params, {1, 1, 1, 1}), fails(OPT_ERR_ARGUMENT, "f16"));
}

TEST(ShortForm, TakesSeveralFloatTensorsBackToBack) {
  Handle handle(Model{
      {{"slow", "sgd", {{"lr", 1}}, {{"a", {2}}}}, {"fast", "sgd", {{"lr", 2}}, {{"b", {1}}}}}});
  std::vector<float> params(3);
  ASSERT_OK(handle.step(params, {1, 2, 3}));
  EXPECT_THAT(handle.eval(params), testing::ElementsAre(-1, -2, -6));
}

TEST(ShortForm, ChecksItsArguments) {
  Handle handle("sgd", 3);
  std::vector<float> params(2);
  EXPECT_THAT(handle.step(params, {1, 1}), fails(OPT_ERR_ARGUMENT, "3"));
  EXPECT_THAT(call(opt_eval_params, handle.raw(), params.data(), params.data(), 2),
              fails(OPT_ERR_ARGUMENT, "3"));
  params.resize(3);
  EXPECT_THAT(call(opt_step, handle.raw(), params.data(), nullptr, 3),
              fails(OPT_ERR_ARGUMENT, "NULL"));
  EXPECT_EQ(handle.get("step"), 0);
  EXPECT_THAT(Handle(one_vector("sgd", 3, {}, {}, OPT_F64)).step(params, {1, 1, 1}),
              fails(OPT_ERR_ARGUMENT));
}

TEST(ManyTensors, StepLikeOne) {
  constexpr size_t kCount = 20000;
  Model model{{{"all", "adamw"}}};
  for (size_t i = 0; i < kCount; ++i) model.groups[0].tensors.push_back({std::to_string(i), {3}});
  Handle many(model);
  Training one(one_vector("adamw", 3 * kCount));
  Array params = one.params[0];
  for (int step = 0; step < 2; ++step) {
    one.train(1);
    ASSERT_OK(many.step(params, one.grads[0]));
  }
  EXPECT_TRUE(same_bits(params, one.params[0]));
}

}  // namespace
}  // namespace optstep::test
