// lbfgs beside the rest of the library: checkpoints, the caller's state, threads and refusals.
#include <cmath>

#include "api/lent.hpp"
#include "lbfgs/minimizer.hpp"
#include "rules/per_rule.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

const Values &wood_start() {
  static const Values start{-3, -1, -3, -1};
  return start;
}

TEST(LbfgsState, ResumesFromACheckpointAfterAnyEvaluation) {
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    const Model model = lbfgs_model({1, 3}, type, {{"history_size", 3}});
    Minimizer whole(standard_problem("wood"), wood_start(), model);
    Minimizer broken(whole.problem, wood_start(), model);
    int in_mid_search = 0;
    for (int i = 0; i < 2000 && whole.handle.get("converged") == 0; ++i) {
      whole.step();
      broken.step();
      const std::vector<uint8_t> bytes = save(broken.handle);
      broken.handle = Handle(lbfgs_model({1, 3}, type));
      ASSERT_OK(load(broken.handle, bytes));
      ASSERT_TRUE(same_bits(broken.everything(), whole.everything())) << i;
      in_mid_search += whole.number("trials") > 1;
    }
    EXPECT_GT(in_mid_search, 3);
    EXPECT_EQ(broken.handle.get("converged"), 1);
  }
}

TEST(LbfgsState, GoesOnFromTheCallersMemoryInANewHandle) {
  const Model model = lbfgs_model({4}, OPT_F64, {{"history_size", 3}});
  Minimizer owning(standard_problem("wood"), wood_start(), model);
  Minimizer lent(owning.problem, wood_start(), with_external_state(model));
  StateArrays of_tensor(lent.handle.raw(), 0, OPT_OF_TENSOR);
  StateArrays of_group(lent.handle.raw(), 0, OPT_OF_GROUP);
  const auto entry = [&] {
    opt_buffers all = buffers(lent.params, lent.grads);
    all.state = of_tensor.buffers().data();
    all.state_count = of_tensor.list.size();
    all.group_state = of_group.buffers().data();
    all.group_state_count = of_group.list.size();
    return all;
  };
  const opt_buffers first = entry();
  ASSERT_OK(call(opt_init_state, lent.handle.raw(), 0, &first, sizeof first));
  for (int i = 0; i < 2000 && owning.handle.get("converged") == 0; ++i) {
    owning.step();
    lent.handle = Handle(with_external_state(model));
    lent.evaluate();
    ASSERT_OK(lent.handle.step({entry()}));
    ASSERT_TRUE(same_bits(lent.params, owning.params)) << i;
  }
  EXPECT_EQ(lent.handle.get("converged"), 1);
}

TEST(LbfgsState, HasTheSameBitsOnAnyThreadsAndIsa) {
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    const auto result = [&](double threads) {
      Minimizer run(
          bowl, random_doubles(70000, 4),
          lbfgs_model({60001, 7, 9992}, type, {{"history_size", 5}, {"weight_decay", 0.1}},
                      {{"threads", threads}}));
      for (int i = 0; i < 10; ++i) run.step();
      return run.everything();
    };
    const State best = result(1);
    on_each_isa([&] {
      const State serial = result(1);
      if (has_fma(opt_isa(Handle("sgd", 1).raw()))) {
        EXPECT_TRUE(same_bits(serial, best));
      }
      for (const double threads : {2, 3}) EXPECT_TRUE(same_bits(result(threads), serial));
    });
  }
}

TEST(LbfgsState, StartsAnewAfterASyncOrAReset) {
  for (const auto restart : {opt_sync_params, opt_reset_tensor}) {
    const Model model = lbfgs_model({1, 3});
    Minimizer run(bowl, wood_start(), model);
    run.converge();
    run.problem = standard_problem("wood");
    run.params = Array(OPT_F64, wood_start());
    ASSERT_OK(call(restart, run.handle.raw(), 1));
    EXPECT_EQ(run.handle.get("converged"), 0);
    Minimizer fresh(run.problem, wood_start(), model);
    EXPECT_EQ(run.converge(), fresh.converge());
    EXPECT_TRUE(same_bits(run.params, fresh.params));
  }
}

TEST(LbfgsState, StartsAnewWhenTheModelChanges) {
  const std::function<Outcome(opt_optimizer *)> grow = [](opt_optimizer *opt) {
    const std::vector<int64_t> sources{2, 0, 1, -1};
    Array params(OPT_F64, 4, 0);
    const opt_buffers after{.params = params.data(), .param_count = 4, .param_type = OPT_F64};
    return call(opt_remap_rows, opt, 0, sources.data(), sources.size(), nullptr, &after,
                sizeof after);
  };
  const std::function<Outcome(opt_optimizer *)> add = [](opt_optimizer *opt) {
    const opt_tensor scalar{.name = "new", .param_type = OPT_F64, .grad_type = OPT_F64};
    return call(opt_add_tensors, opt, &scalar, 1, sizeof scalar);
  };
  for (const auto &[change, sizes] :
       {std::pair(grow, std::vector<size_t>{4}), std::pair(add, std::vector<size_t>{3, 1})}) {
    Minimizer run(bowl, {0, 3, -2});
    for (int i = 0; i < 6; ++i) run.step();
    ASSERT_OK(change(run.handle.raw()));
    run.params = run.grads = Array(OPT_F64, wood_start());
    Minimizer fresh(bowl, wood_start(), lbfgs_model(sizes));
    EXPECT_EQ(run.converge(), fresh.converge());
    EXPECT_TRUE(same_bits(run.params, fresh.params));
  }
}

TEST(LbfgsState, WithNoTrialsStartsFromTheCallersPointAndKeepsItsHistory) {
  Minimizer run(bowl, random_doubles(40, 5));
  while (run.handle.get("step") == 0 || run.number("n_iter") < 5) run.step();
  const Array trial = run.params;
  run.params = run.handle.eval(run.params);
  const double zero = 0;
  ASSERT_OK(call(opt_write_state, run.handle.raw(), 0, "trials", &zero, OPT_F64, 1));
  run.step();
  EXPECT_TRUE(same_bits(run.params, trial));
}

TEST(LbfgsState, SurvivesCountsThatTheCallerWrote) {
  Minimizer run(bowl, random_doubles(40, 6));
  run.step();
  const double many = 1e9;
  for (const char *name : {"pairs", "oldest"})
    ASSERT_OK(call(opt_write_state, run.handle.raw(), 0, name, &many, OPT_F64, 1));
  run.converge();
  EXPECT_TRUE(all_near(run.params.values(), Values(40, 1), 1e-8));
}

TEST(LbfgsStep, MixesFloatAndDoubleTensors) {
  Handle handle({{{"all", "lbfgs", {}, {{"a", {1}}, {"b", {1}, OPT_F64, OPT_F64}}}}});
  Array a(OPT_F32, 1, -1.2);
  Array b(OPT_F64, 1, 1);
  for (int i = 0; i < 100; ++i) {
    const Evaluation found = standard_problem("rosenbrock")({a[0], b[0]});
    ASSERT_OK(handle.set("loss", found.loss));
    const Array grad_a(OPT_F32, 1, found.gradient[0]);
    const Array grad_b(OPT_F64, 1, found.gradient[1]);
    ASSERT_OK(handle.step({buffers(a, grad_a), buffers(b, grad_b)}));
  }
  EXPECT_TRUE(all_near({a[0], b[0]}, {1, 1}, 1e-4));
}

TEST(LbfgsStep, HasNothingToDoWithoutElementsOrSlope) {
  for (const Values &start : {Values{}, Values{1, 1}}) {
    Minimizer run(bowl, start);
    EXPECT_EQ(run.converge(), 1);
    EXPECT_EQ(run.params.values(), start);
  }
}

TEST(LbfgsStep, NeedsANewLossEachTime) {
  Minimizer run(bowl, {0, 3});
  EXPECT_THAT(run.handle.step(run.params, run.grads), fails(OPT_ERR_SEQUENCE, "loss"));
  const double loss = run.step();
  EXPECT_EQ(run.handle.get("loss"), loss);
  const State before = run.everything();
  EXPECT_THAT(run.handle.step(run.params, run.grads), fails(OPT_ERR_SEQUENCE, "loss"));
  EXPECT_TRUE(same_bits(run.everything(), before));
}

TEST(LbfgsStep, ChecksTheGradientOnlyUnderAFiniteLoss) {
  Minimizer run(bowl, {0, 3}, OPT_F32);
  ASSERT_OK(run.handle.set("loss", NAN));
  EXPECT_THAT(run.handle.step(run.params, run.grads), fails(OPT_ERR_NONFINITE, "starts"));
  run.step();
  run.evaluate();
  const State before = run.everything();
  const Array spoilt(OPT_F32, 2, NAN);
  EXPECT_THAT(run.handle.step(run.params, spoilt), fails(OPT_ERR_NONFINITE, "NaN"));
  EXPECT_TRUE(same_bits(run.everything(), before));
  ASSERT_OK(run.handle.set("loss", INFINITY));
  EXPECT_OK(run.handle.step(run.params, spoilt));
  // A trial may land where the gradient is finite but its square is not.
  ASSERT_OK(run.handle.set("loss", 1e30));
  EXPECT_OK(run.handle.step(run.params, Array(OPT_F32, 2, 1e30)));
  run.converge();
  EXPECT_TRUE(all_near(run.params.values(), {1, 1}, 1e-5));
}

TEST(LbfgsRefuses, OptionsForNoisyGradients) {
  for (const opt_option &option : Options{{"clip_norm", 1},
                                          {"clip_value", 1},
                                          {"ema_decay", 0.9},
                                          {"swa", 1},
                                          {"accumulate", 1},
                                          {"loss_scale", 2},
                                          {"dynamic_loss_scale", 1}}) {
    EXPECT_THAT(try_create("lbfgs", 2, {option}), fails(OPT_ERR_UNSUPPORTED, option.name));
    Handle handle("lbfgs", 2);
    EXPECT_NE(handle.set(option.name, option.value).status, OPT_OK);
    EXPECT_NE(handle.get(option.name), option.value);
    const Handle other("adam", 2, {option});
    EXPECT_THAT(call(opt_add_group, other.raw(), "late", "lbfgs", nullptr, 0),
                fails(OPT_ERR_UNSUPPORTED, option.name));
  }
}

TEST(LbfgsRefuses, NarrowFormatsAndSparseRows) {
  for (const Tensor &tensor : {Tensor{"t", {2}, OPT_BF16}, Tensor{"t", {2}, OPT_F32, OPT_F16},
                               Tensor{.name = "t", .shape = {2}, .max_sparse_rows = 1}}) {
    EXPECT_THAT(try_build({{{"all", "lbfgs", {}, {tensor}}}}), fails(OPT_ERR_UNSUPPORTED, "lbfgs"));
  }
  EXPECT_THAT(try_create("lbfgs", 2, {{"state_bits", 16}}), fails(OPT_ERR_VALUE, "state_bits"));
}

TEST(LbfgsRefuses, Bounds) {
  for (const char *name : {"param_min", "param_max"}) {
    EXPECT_THAT(try_create("lbfgs", 2, {{name, 1}}), fails(OPT_ERR_UNSUPPORTED, name));
    EXPECT_THAT(Handle("lbfgs", 2).set(name, 1), fails(OPT_ERR_UNSUPPORTED, name));
  }
}

TEST(LbfgsRefuses, ALossThatNothingWouldUse) {
  EXPECT_THAT(Handle("adam", 2).set("loss", 1), fails(OPT_ERR_UNSUPPORTED, "loss"));
  EXPECT_THAT(Handle("lbfgs", 2, {{"line_search", 0}}).set("loss", 1),
              fails(OPT_ERR_UNSUPPORTED, "loss"));
  EXPECT_THAT(try_create("lbfgs", 2, {{"loss", 1}}), fails(OPT_ERR_VALUE, "loss"));
}

TEST(LbfgsRefuses, AStepOfPartOfTheModel) {
  Handle handle({{{"search", "lbfgs", {}, {{"a", {2}}}}, {"rest", "adam", {}, {{"b", {2}}}}}});
  std::vector<float> a{1, 2};
  std::vector<float> b{3, 4};
  const std::vector<float> grads{1, 1};
  const std::vector<opt_buffers> both{buffers(a, grads), buffers(b, grads)};
  ASSERT_OK(handle.set("loss", 1));
  EXPECT_THAT(handle.step(both), fails(OPT_ERR_UNSUPPORTED, "'rest' must be frozen"));
  ASSERT_OK(handle.set("frozen", 1, "rest"));
  EXPECT_THAT(handle.step({opt_buffers{}, both[1]}), fails(OPT_ERR_ARGUMENT, "tensor 'a'"));
  EXPECT_THAT(call(opt_measure, handle.raw(), 0, both.data(), sizeof(opt_buffers)),
              fails(OPT_ERR_UNSUPPORTED, "in parts"));
  EXPECT_OK(handle.step(both));
  EXPECT_LT(a[0], 1);
  EXPECT_EQ(b[0], 3);

  // Frozen, it asks for nothing.
  ASSERT_OK(handle.set("frozen", 0, "rest"));
  ASSERT_OK(handle.set("frozen", 1, "search"));
  EXPECT_OK(handle.step(both));
  EXPECT_LT(b[0], 3);
}

}  // namespace
}  // namespace optstep::test
