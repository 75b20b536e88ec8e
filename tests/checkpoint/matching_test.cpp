// Loading into a handle that differs from the one saved.
#include "checkpoint/trainer.hpp"

namespace optstep::test {
namespace {

constexpr uint32_t kBothFlags = OPT_LOAD_STATE_ONLY | OPT_LOAD_MATCHING;

std::string saved(const Model &model) { return Trainer(model).train(3).save(); }

Outcome refusal(const std::string &bytes, const Model &model, uint32_t flags = 0) {
  Trainer handle(model);
  const std::string before = handle.train(1, 50).save();
  Outcome outcome = handle.load(bytes, flags);
  EXPECT_TRUE(handle.save() == before);
  return outcome;
}

Model adam_of(const std::vector<Tensor> &tensors) { return model_of("adam", {}, {}, tensors); }

TEST(Matching, StateOfAnotherReadingIsRefusedAndAHandleKeepsItsOwn) {
  for (const char *rule : {"muon", "normuon", "soap"}) {
    const auto read = [&](const Options &options) {
      return model_of(rule, options, {}, {{"w", {4, 5, 5}}});
    };
    const std::string bytes = saved(read({{"stack_dims", 1}}));
    for (const uint32_t flags : {0U, uint32_t{OPT_LOAD_STATE_ONLY}}) {
      EXPECT_THAT(refusal(bytes, read({{"stack_dims", 0}}), flags),
                  fails(OPT_ERR_MISMATCH, "4 of 5x5 in the checkpoint but 1 of 4x25"));
      EXPECT_THAT(refusal(bytes, read({{"stack_dims", 1}, {"outputs_last", 1}}), flags),
                  fails(OPT_ERR_MISMATCH, "column-major"));
    }
    Trainer alike(read({{"stack_dims", 1}, {"outputs_last", 0}}));
    ASSERT_OK(alike.load(bytes));
    EXPECT_EQ(alike.get("outputs_last"), 0);
  }
}

// 1.0 wrote the file, after two steps on tensors of these shapes.
TEST(Matching, MuonOfVersion1KeepsItsPrecisionAndItsReading) {
  const auto read = [](const Options &options) {
    return model_of(
        "muon", options, {},
        {{"w", {2, 3, 4}}, {.name = "f", .shape = {2, 3, 4}, .layout = OPT_COLUMN_MAJOR}});
  };
  const std::string path = CHECKPOINTS_DIR "/version1_muon.safetensors";
  Trainer same(read({{"stack_dims", 0}}));
  ASSERT_OK(same.load_file(path));
  EXPECT_EQ(same.get("ns_bits"), 32);
  EXPECT_EQ(same.get("step"), 2);
  for (const char *option : {"stack_dims", "outputs_last"}) {
    EXPECT_THAT(Trainer(read({{option, 1}})).load_file(path), fails(OPT_ERR_MISMATCH, "matrices"));
  }
}

TEST(Matching, GoesByNameAndNotOrder) {
  const Group first{"first", "adam", {{"lr", 0.25}}, {{"a", {4}}, {"b", {4}}}};
  const Group second{"second", "adam", {{"lr", 0.5}}, {{"c", {4}}}};
  Trainer run({{first, second}});
  Trainer other(
      {{{"second", "adam", {}, {{"c", {4}}}}, {"first", "adam", {}, {{"b", {4}}, {"a", {4}}}}}});
  ASSERT_OK(other.load(run.train(2).save()));
  EXPECT_EQ(other.get("lr", "first"), 0.25);
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(same_bits(other.state(i), run.state(2 - i)));
    EXPECT_TRUE(same_bits(other.params(i), run.params(2 - i)));
  }
}

TEST(Matching, ComparesShapesInMemoryOrder) {
  const std::string bytes = saved(adam_of({{"w", {3, 5}}}));
  EXPECT_OK(Trainer(adam_of({{"w", {5, 3}, OPT_F32, OPT_F32, OPT_COLUMN_MAJOR}})).load(bytes));
  EXPECT_THAT(refusal(bytes, adam_of({{"w", {5, 3}}})),
              fails(OPT_ERR_MISMATCH, "'w' has the shape [3,5] in the checkpoint but [5,3]"));
}

TEST(Matching, NamesEachDifference) {
  const std::string bytes = saved(model_of("adam"));
  Model renamed = model_of("adam");
  renamed.groups[0].name = "body";
  Model longer = model_of("adam");
  longer.groups.push_back({"extra", "sgd"});
  const std::vector<std::pair<Model, const char *>> cases{
      {model_of("adamw"), "rule 'adam' in the checkpoint but 'adamw'"},
      {adam_of({{"w", {3, 5}}}), "'b' is in the checkpoint but not in the handle"},
      {adam_of({{"w", {3, 5}}, {"c", {5}}}), "'c' is not in the checkpoint"},
      {adam_of({{"w", {3, 5}}, {"b", {5}, OPT_BF16}}), "f32 parameters in the checkpoint but bf16"},
      {renamed, "group 'all' in the checkpoint but 'body'"},
      {longer, "group 'extra' is not in the checkpoint"}};
  for (const auto &[model, cause] : cases) {
    EXPECT_THAT(refusal(bytes, model), fails(OPT_ERR_MISMATCH, cause));
  }
  EXPECT_OK(Trainer(renamed).load(bytes, OPT_LOAD_STATE_ONLY));
  EXPECT_THAT(refusal(Trainer(model_of("adam")).save(Params::without), model_of("adam")),
              fails(OPT_ERR_MISMATCH, "without the parameters"));
}

TEST(Matching, RefusesOptionsThatTheHandleCannotServe) {
  const Tensor dense{"w", {3, 5}};
  const Tensor wide{"w", {3, 5}, OPT_F64, OPT_F64};
  const Tensor sparse{"w", {3, 5}, OPT_F32, OPT_F32, OPT_ROW_MAJOR, 2};
  EXPECT_THAT(refusal(saved(model_of("adam", {{"eps", 1e-100}}, {}, {wide})), adam_of({dense})),
              fails(OPT_ERR_MISMATCH, "eps"));
  EXPECT_THAT(refusal(saved(model_of("adam", {{"cautious", 1}}, {}, {dense})), adam_of({sparse})),
              fails(OPT_ERR_MISMATCH, "sparse rows"));
  EXPECT_THAT(refusal(Trainer(model_of("adam", {}, {{"accumulate", 1}})).accumulate(0, 1).save(),
                      model_of("adam")),
              fails(OPT_ERR_MISMATCH, "accumulate 1"));
}

TEST(Matching, ConvertsStateBetweenDoubleAndFloatWhereItFits) {
  Trainer wide(adam_of({{"w", {1}, OPT_F64, OPT_F64}}));
  Trainer narrow(adam_of({{"w", {1}}}));
  ASSERT_OK(narrow.load(wide.train(2).save(), 0, Params::without));
  EXPECT_EQ(narrow.state().at("exp_avg")[0], static_cast<float>(wide.state().at("exp_avg")[0]));
  const double huge = 1e200;
  ASSERT_OK(call(opt_write_state, wide.raw(), 0, "exp_avg_sq", &huge, OPT_F64, 1));
  EXPECT_THAT(narrow.load(wide.save(), 0, Params::without), fails(OPT_ERR_MISMATCH, "too large"));
}

TEST(Matching, TakesWhatMatchesAndLeavesTheRest) {
  Trainer run(model_of("adam", {{"lr", 0.5}}, {{"ema_decay", 0.9}},
                       {{"body", {300}}, {"head", {4}}, {"gone", {2}}}));
  const std::string bytes = run.train(3).save();
  for (const uint32_t flags : {uint32_t{OPT_LOAD_MATCHING}, kBothFlags}) {
    Model model = model_of("adam", {}, {{"ema_decay", 0.5}}, {{"body", {300}}, {"head", {6}}});
    model.groups.push_back({"new", "lion", {{"state_bits", 8}}, {{"gone", {2}}, {"new", {300}}}});
    Trainer tuned(model);
    Trainer untouched(model);
    untouched.train(1, 9);
    ASSERT_OK(tuned.train(1, 9).load(bytes, flags));
    EXPECT_EQ(tuned.loaded(), 1);
    EXPECT_EQ(tuned.get("lr", "all"), flags == kBothFlags ? 1e-3 : 0.5);
    for (size_t i = 0; i < 4; ++i) {
      const Trainer &source = i == 0 ? run : untouched;
      EXPECT_TRUE(same_bits(tuned.state(i), source.state(i))) << i;
      EXPECT_TRUE(same_bits(tuned.params(i), source.params(i))) << i;
    }
  }
}

TEST(StateOnly, KeepsAllButTheTensorsState) {
  Trainer run(model_of("adam", {{"lr", 0.5}}, {{"clip_norm", 1}}));
  run.set_note("epoch", "theirs").train(3);
  Trainer tuned(model_of("adam", {{"lr", 0.25}}, {{"accumulate", 1}}));
  tuned.schedule("lr", {{"constant", 9, 0.5}}).set_note("epoch", "ours").train(1).accumulate(7, 1);
  ASSERT_OK(tuned.load(run.save(), OPT_LOAD_STATE_ONLY));
  EXPECT_TRUE(same_bits(tuned.state(), run.state()));
  EXPECT_EQ(tuned.get("step"), 1);
  EXPECT_EQ(tuned.note("epoch"), "ours");

  ASSERT_OK(tuned.step(tuned.list()));
  ASSERT_OK(run.set("lr", 0.125));
  ASSERT_OK(run.set("clip_norm", 0));
  EXPECT_TRUE(same_bits(tuned.params(0), run.train(1, 7).params(0)));
}

TEST(StateOnly, StartsWhatCanStartAnew) {
  Trainer tuned(model_of("sgd", {{"momentum", 0.9}}, {{"ema_decay", 0.9}}));
  for (const Options &average : {Options{}, Options{{"swa", 1}}}) {
    ASSERT_OK(tuned.train(2).load(saved(model_of("sgd", {}, average)), OPT_LOAD_STATE_ONLY));
    EXPECT_EQ(tuned.state(), (State{{"step", {3}},
                                    {"average_count", {0}},
                                    {"momentum_buffer", std::vector<double>(15)}}));
  }
}

TEST(StateOnly, RefusesToLoseOrInventARulesState) {
  const std::vector<std::tuple<Model, Model, const char *>> cases{
      {model_of("sgd", {{"momentum", 0.9}}), model_of("sgd"), "lose its momentum_buffer"},
      {model_of("adam", {{"amsgrad", 1}}), model_of("adam"), "differ in amsgrad"},
      {model_of("adam"), model_of("adam", {{"amsgrad", 1}}), "lack its max_exp_avg_sq"},
      {model_of("rmsprop"), model_of("rmsprop", {{"centered", 1}}), "differ in centered"}};
  for (const auto &[from, to, cause] : cases) {
    EXPECT_THAT(refusal(saved(from), to, OPT_LOAD_STATE_ONLY), fails(OPT_ERR_MISMATCH, cause));
  }
}

TEST(Arguments, AreChecked) {
  Trainer run(model_of("adam"));
  std::string bytes = run.save(Params::without);
  size_t length = 0;
  const auto save = [&](size_t capacity, size_t *result, const opt_buffers *list, size_t count) {
    return call(opt_save_memory, run.raw(), bytes.data(), capacity, result, list, count,
                sizeof *list);
  };
  std::vector<opt_buffers> list = run.list();
  list[1].params = nullptr;
  EXPECT_THAT(save(bytes.size() - 1, &length, nullptr, 0), fails(OPT_ERR_ARGUMENT, "capacity"));
  EXPECT_THAT(save(bytes.size(), nullptr, nullptr, 0), fails(OPT_ERR_ARGUMENT, "length"));
  EXPECT_THAT(save(bytes.size(), &length, list.data(), 2), fails(OPT_ERR_ARGUMENT, "'b'"));
  EXPECT_THAT(save(bytes.size(), &length, list.data(), 1), fails(OPT_ERR_ARGUMENT, "20 elements"));
  EXPECT_THAT(run.load(bytes, 8), fails(OPT_ERR_ARGUMENT, "flags"));
  EXPECT_THAT(call(opt_save, run.raw(), nullptr), fails(OPT_ERR_ARGUMENT, "path"));
  EXPECT_THAT(call(opt_load, nullptr, "x"), fails(OPT_ERR_ARGUMENT, "opt"));
  EXPECT_THAT(call(opt_load_memory, run.raw(), nullptr, 9, 0U, nullptr, 0, 0, nullptr),
              fails(OPT_ERR_ARGUMENT, "data"));

  ASSERT_OK(call(opt_measure, run.raw(), 0, list.data(), sizeof(opt_buffers)));
  EXPECT_THAT(save(bytes.size(), &length, nullptr, 0), fails(OPT_ERR_SEQUENCE, "save"));
  EXPECT_THAT(run.load(bytes), fails(OPT_ERR_SEQUENCE, "load"));
}

TEST(Matching, AFileInWhichNoTensorMatchesIsRefused) {
  const std::string bytes = Trainer(model_of("adam", {}, {}, {{"module.w", {3}}})).train(2).save();
  Trainer run(model_of("adam", {}, {{"ema_decay", 0.5}}, {{"w", {3}}}));
  const std::string before = run.train(1).save();
  EXPECT_THAT(run.load(bytes, OPT_LOAD_MATCHING),
              fails(OPT_ERR_MISMATCH, "'w', and the checkpoint 'module.w'"));
  EXPECT_EQ(run.save(), before);
  EXPECT_THAT(Trainer(model_of("adam", {}, {}, {{"module.w", {4}}})).load(bytes, OPT_LOAD_MATCHING),
              fails(OPT_ERR_MISMATCH, "shape [3]"));
}

}  // namespace
}  // namespace optstep::test
