// Changing the model of a live handle, describing a checkpoint, and the host's threads.
#include <thread>

#include "api/builder.hpp"
#include "api/lent.hpp"
#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(LivingByRule);

using Sources = std::vector<int64_t>;

Outcome add_tensors(const Handle &handle, const std::vector<opt_tensor> &tensors) {
  return call(opt_add_tensors, handle.raw(), tensors.data(), tensors.size(), sizeof(opt_tensor));
}

Outcome remove_tensors(const Handle &handle, const std::vector<size_t> &tensors) {
  return call(opt_remove_tensors, handle.raw(), tensors.data(), tensors.size());
}

Outcome remap(const Handle &handle, size_t tensor, const Sources &sources,
              const opt_buffers *after = nullptr, const opt_buffers *before = nullptr) {
  return call(opt_remap_rows, handle.raw(), tensor, sources.data(), sources.size(), before, after,
              kBuffersSize);
}

// Rows of `old`, and those of `fresh` where the source is -1.
std::vector<double> gathered(const std::vector<double> &old, std::vector<double> fresh,
                             const Sources &sources) {
  const size_t width = fresh.size() / sources.size();
  for (size_t i = 0; i < fresh.size(); ++i) {
    if (const int64_t source = sources[i / width]; source >= 0)
      fresh[i] = old.at(source * width + i % width);
  }
  return fresh;
}

// Clones, prunes and grows, with runs that cross blocks and chunks.
Sources some_sources(int64_t rows) {
  Sources sources{3, 3, -1, 0, rows - 1, -1, -1};
  for (int64_t row = 2; row < rows; ++row) {
    if (row % 97 != 0) sources.push_back(row % 211 == 0 ? -1 : row);
  }
  return sources;
}

TEST_P(LivingByRule, ARemapMovesEachRowsStateInEveryWidth) {
  constexpr size_t kRows = 300;
  const Sources sources = some_sources(kRows);
  for (const double bits : {32, 16, 8}) {
    for (const opt_layout layout : {OPT_ROW_MAJOR, OPT_COLUMN_MAJOR}) {
      const auto model_of = [&](size_t rows) {
        Model model = matrices(rule(), {{"ema_decay", 0.5}}, {{"state_bits", bits}});
        model.groups[0].tensors[1] = {
            "table",
            layout == OPT_ROW_MAJOR ? std::vector<size_t>{rows, 15} : std::vector<size_t>{15, rows},
            OPT_F32, OPT_F32, layout};
        return model;
      };
      if (try_build(model_of(kRows)).status != OPT_OK) continue;
      Training run(model_of(kRows));
      Lent lent(run.model);
      run.train(2);
      lent.train(2);
      const State before = run.handle.state(1);
      const State neighbour = run.handle.state(2);

      Training fresh(model_of(sources.size()));
      const opt_buffers after = fresh.buffers()[1];
      const Outcome outcome = remap(run.handle, 1, sources, &after);
      if (rule() == "soap") {
        EXPECT_THAT(outcome, fails(OPT_ERR_UNSUPPORTED, "relates each row"));
        continue;
      }
      ASSERT_OK(outcome);
      const State first = fresh.handle.state(1);
      for (const auto &[name, values] : run.handle.state(1)) {
        const std::vector<double> &old = before.at(name);
        const auto initial = first.contains(name) ? first.at(name) : fresh.params[1].values();
        // 8 bits hold no exact 0 beside larger values, only 2^-64 of them.
        EXPECT_TRUE(all_near(values,
                             old.size() == values.size() ? old : gathered(old, initial, sources),
                             bits == 8 ? 1e-19 : 0))
            << name;
      }
      EXPECT_TRUE(same_bits(run.handle.state(2), neighbour));
      EXPECT_EQ(run.handle.get("state_bytes"), fresh.handle.get("state_bytes"));

      Lent grown(fresh.model);
      ASSERT_OK(remap(lent.handle, 1, sources, &grown.entries()[1], &lent.entries()[1]));
      lent.states[1] = grown.states[1];
      for (Training *training : {&run, static_cast<Training *>(&lent)}) {
        training->tensors = fresh.tensors;
        training->params[1] = fresh.params[1];
      }
      run.train(2);
      lent.train(2);
      EXPECT_TRUE(same_bits(lent.progress(), run.progress()));
    }
  }
}

TEST(Remap, FollowsAStackOfMatricesAndGoesThroughNoRows) {
  Training run(Model{{{"all", "adafactor", {}, {{"stack", {3, 4, 5}}}}}});
  run.train(1);
  const State before = run.handle.state();
  const Sources sources{2, -1, 0, 0};
  ASSERT_OK(remap(run.handle, 0, sources));
  for (const auto &[name, size] : {std::pair{"row_var", 16}, {"col_var", 20}}) {
    EXPECT_TRUE(same_bits(run.handle.state().at(name),
                          gathered(before.at(name), std::vector<double>(size), sources)));
  }
  ASSERT_OK(remap(run.handle, 0, {}));
  ASSERT_OK(remap(run.handle, 0, {-1}));
  EXPECT_THAT(run.handle.state().at("col_var"), testing::ElementsAre(0, 0, 0, 0, 0));
}

TEST(Remap, BadArgumentsChangeNothing) {
  Training run(Model{{{"all", "adam", {}, {{"w", {4, 2}}, {"scalar", {}}}}},
                     {{"ema_decay", 0.5}, {"accumulate", 1}}});
  run.train(1);
  const State before = run.snapshot();
  const opt_buffers old_size = run.buffers()[0];
  EXPECT_THAT(remap(run.handle, 0, {0, 4}), fails(OPT_ERR_ARGUMENT, "sources[1] is 4"));
  EXPECT_THAT(remap(run.handle, 0, {-2}), fails(OPT_ERR_ARGUMENT, "sources[0] is -2"));
  EXPECT_THAT(remap(run.handle, 0, {0, -1}), fails(OPT_ERR_ARGUMENT, "after->params"));
  EXPECT_THAT(remap(run.handle, 0, {0, -1}, &old_size), fails(OPT_ERR_ARGUMENT, "must be 4"));
  EXPECT_THAT(remap(run.handle, 1, {0}), fails(OPT_ERR_UNSUPPORTED, "rank 0"));
  EXPECT_THAT(remap(run.handle, 2, {0}), fails(OPT_ERR_ARGUMENT, "no tensor 2"));
  EXPECT_TRUE(same_bits(run.snapshot(), before));
  ASSERT_OK(run.accumulate());
  EXPECT_THAT(remap(run.handle, 0, {0}), fails(OPT_ERR_SEQUENCE, "accumulated"));
}

TEST_P(LivingByRule, AddingAndRemovingKeepsAllElse) {
  Training steady(matrices(rule(), {{"ema_decay", 0.5}}));
  Model model = steady.model;
  model.groups.insert(model.groups.begin(), {"early", "adam", {}, {{"gone", {6}}}});
  Training run(model);
  for (const Training *training : {&steady, &run}) {
    ASSERT_OK(set_schedule(training->handle, "weight_decay", {{"linear", 9, 1, 0}}, 0, "all"));
    ASSERT_OK(call(opt_set_note, training->raw(), "epoch", "2"));
  }
  steady.train(2);
  run.train(2);

  const size_t shape = 4;
  ASSERT_OK(call(opt_add_group, run.raw(), "late", "nadam", nullptr, 0));
  ASSERT_OK(add_tensors(run.handle, {{.name = "new", .shape = &shape, .rank = 1}}));
  ASSERT_OK(remove_tensors(run.handle, {0}));
  ASSERT_OK(call(opt_remove_group, run.raw(), "early"));
  Training alone(Model{{{"late", "nadam", {}, {{"new", {4}}}}}, {{"ema_decay", 0.5}}});
  run.params.erase(run.params.begin());
  run.params.push_back(alone.params[0]);
  run.tensors.erase(run.tensors.begin());
  run.tensors.push_back(alone.tensors[0]);
  ASSERT_OK(call(opt_set_step, alone.raw(), 2));
  for (Training *training : {&steady, &run, &alone}) training->train(2);
  EXPECT_TRUE(same_bits(run.tensor_progress(3), alone.tensor_progress(0)));

  ASSERT_OK(remove_tensors(run.handle, {3}));
  ASSERT_OK(call(opt_remove_group, run.raw(), "late"));
  steady.params.swap(run.params);
  for (Training *training : {&steady, &run})
    ASSERT_OK(training->handle.step(std::vector<opt_buffers>(3)));
  EXPECT_EQ(save(run.handle), save(steady.handle));
}

TEST(LivingModel, OptionsAreHeldToThePrecisionOfTheTensorsThatRemain) {
  Handle handle(one_vector("schedule_free_adamw", 3, {}, {}, OPT_F64));
  ASSERT_OK(add_tensors(handle, {{.name = "float"}}));
  EXPECT_THAT(handle.set("eps", 1e-30), fails(OPT_ERR_VALUE, "eps"));
  ASSERT_OK(remove_tensors(handle, {1}));
  EXPECT_OK(handle.set("eps", 1e-30));
  ASSERT_OK(handle.set("eps", 1e-8));
  ASSERT_OK(set_schedule(handle, "beta1", {{"constant", 1, 1e-9}}));
  EXPECT_THAT(add_tensors(handle, {{.name = "float"}}), fails(OPT_ERR_VALUE, "beta1"));
}

TEST(LivingModel, KeepsABatchAndRefusesWhatCannotBe) {
  Training run(matrices("adam", {{"accumulate", 1}}));
  Training steady(run.model);
  ASSERT_OK(run.accumulate());
  ASSERT_OK(steady.accumulate());
  const State before = run.snapshot();
  EXPECT_THAT(add_tensors(run.handle, {{.name = "new"}, {.name = "first"}}),
              fails(OPT_ERR_ARGUMENT, "already"));
  EXPECT_THAT(add_tensors(run.handle, {{.name = "new", .group = "al"}}),
              fails(OPT_ERR_NAME, "'all'"));
  EXPECT_THAT(remove_tensors(run.handle, {1, 1}), fails(OPT_ERR_ARGUMENT, "twice"));
  EXPECT_THAT(remove_tensors(run.handle, {3}), fails(OPT_ERR_ARGUMENT, "no tensor 3"));
  EXPECT_THAT(remove_tensors(run.handle, {0, 1, 2}), fails(OPT_ERR_ARGUMENT, "needs a tensor"));
  EXPECT_THAT(call(opt_remove_group, run.raw(), "all"), fails(OPT_ERR_SEQUENCE, "3 tensors"));
  EXPECT_TRUE(same_bits(run.snapshot(), before));

  ASSERT_OK(remove_tensors(run.handle, {0}));
  std::vector<opt_buffers> entries = run.buffers_without_grads();
  entries.erase(entries.begin());
  ASSERT_OK(run.handle.step(entries));
  ASSERT_OK(steady.step_accumulated());
  EXPECT_TRUE(same_bits(run.params[2], steady.params[2]));

  ASSERT_OK(steady.measure(0));
  EXPECT_THAT(remove_tensors(steady.handle, {0}), fails(OPT_ERR_SEQUENCE, "in parts"));
}

TEST(Describing, BuildsAHandleThatResumesFromTheCheckpoint) {
  Model model{{{"z",
                "adamw",
                {{"state_bits", 8}, {"master_weights", 1}},
                {{"y", {3, 5}, OPT_BF16, OPT_F32, OPT_COLUMN_MAJOR}}},
               {"a",
                "adagrad",
                {{"lr", 0.5}},
                {{"x", {9, 2}, OPT_F64, OPT_F64, OPT_ROW_MAJOR, 4}, {"b", {}}}}},
              {{"clip_norm", 1}}};
  Training run(model);
  run.train(2);
  const std::vector<uint8_t> bytes = save(run.handle, run.buffers());

  const Builder builder = new_builder();
  EXPECT_THAT(call(opt_builder_read_memory, builder.get(), bytes.data(), bytes.size() - 1),
              fails(OPT_ERR_CORRUPT, "truncated"));
  ASSERT_OK(call(opt_builder_read_memory, builder.get(), bytes.data(), bytes.size()));
  EXPECT_THAT(call(opt_builder_read_memory, builder.get(), bytes.data(), bytes.size()),
              fails(OPT_ERR_ARGUMENT, "already a group"));
  opt_tensor listed;
  for (size_t i = 0; i < run.tensors.size(); ++i) {
    const Tensor &t = run.tensors[i];
    ASSERT_OK(call(opt_builder_tensor_at, builder.get(), i, &listed, sizeof listed));
    EXPECT_EQ(std::vector(listed.shape, listed.shape + listed.rank), t.shape);
    EXPECT_THAT(listed, testing::FieldsAre(
                            testing::StrEq(t.name), testing::StrEq(i == 0 ? "z" : "a"), testing::_,
                            testing::_, t.param_type, t.grad_type, t.layout, t.max_sparse_rows));
  }
  ASSERT_OK(call(opt_builder_tensor_at, builder.get(), 3, &listed, sizeof listed));
  EXPECT_EQ(listed.name, nullptr);

  Training resumed(model);
  resumed.handle = Handle(model, [&](const opt_builder *, const opt_option *, size_t,
                                     opt_optimizer **out, opt_error *error) {
    return opt_builder_build(builder.get(), nullptr, 0, out, error);
  });
  ASSERT_OK(load(resumed.handle, bytes, resumed.buffers()));
  run.train(2);
  resumed.train(2);
  EXPECT_TRUE(same_bits(resumed.snapshot(), run.snapshot()));
}

// Runs each task on a thread of its own, the last first, and counts them.
void on_new_threads(void *context, size_t tasks, opt_task task, void *data) {
  *static_cast<size_t *>(context) += tasks;
  std::vector<std::thread> threads;
  for (size_t index = tasks; index-- > 0;) threads.emplace_back(task, data, index);
  for (std::thread &thread : threads) thread.join();
}

TEST_P(LivingByRule, TheHostsThreadsGiveTheSameBits) {
  Model model = matrices(rule(), {{"threads", 1}, {"ema_decay", 0.5}});
  model.groups[0].tensors[1].shape = {2500, 41};
  Training alone(model);
  Training pooled(model);
  size_t tasks = 0;
  ASSERT_OK(call(opt_set_parallel_for, pooled.raw(), on_new_threads, &tasks, 3));
  ASSERT_OK(pooled.handle.set("threads", 0));
  alone.train(2);
  pooled.train(2);
  EXPECT_GT(tasks, 0U);
  // The pool outlives a load, and serves it too.
  const std::vector<uint8_t> bytes = save(pooled.handle);
  EXPECT_EQ(bytes, save(alone.handle));
  ASSERT_OK(load(pooled.handle, bytes));
  tasks = 0;
  EXPECT_TRUE(
      same_bits(pooled.handle.eval(pooled.params[1], 1), alone.handle.eval(alone.params[1], 1)));
  EXPECT_EQ(tasks, 3U);

  EXPECT_THAT(call(opt_set_parallel_for, pooled.raw(), on_new_threads, &tasks, 0),
              fails(OPT_ERR_VALUE, "threads"));
  ASSERT_OK(call(opt_set_parallel_for, pooled.raw(), nullptr, nullptr, 0));
  pooled.train(1);
  EXPECT_EQ(tasks, 3U);
}

}  // namespace
}  // namespace optstep::test
