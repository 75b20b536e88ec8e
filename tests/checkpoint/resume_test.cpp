// A run that is saved and loaded goes on as if it had not been.
#include <cmath>
#include <limits>

#include "api/builder.hpp"
#include "checkpoint/document.hpp"
#include "checkpoint/trainer.hpp"
#include "support/isa.hpp"
#include "support/listing.hpp"

namespace optstep::test {
namespace {

// Compares through the API too, or whatever a save left out would go unseen.
void expect_same_run(const Trainer &a, const Trainer &b) {
  for (size_t i = 0; i < a.list().size(); ++i) {
    EXPECT_TRUE(same_bits(a.params(i), b.params(i)));
    EXPECT_TRUE(same_bits(a.eval(a.params(i), i), b.eval(b.params(i), i)));
    EXPECT_TRUE(same_bits(a.state(i), b.state(i)));
  }
  for (const opt_option_info &option : handle_options()) {
    if (option.name == std::string("threads")) continue;
    EXPECT_THAT(a.get(option.name), testing::NanSensitiveDoubleEq(b.get(option.name)))
        << option.name;
  }
  EXPECT_TRUE(a.save() == b.save());
}

void expect_resumes(Trainer &run, const Model &fresh) {
  Trainer resumed(fresh);
  ASSERT_OK(resumed.load(run.save()));
  EXPECT_EQ(resumed.loaded(), run.list().size());
  expect_same_run(run, resumed);
  expect_same_run(run.train(3, 3), resumed.train(3, 3));
}

class EveryRule : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Resume, EveryRule, testing::ValuesIn(stochastic_rules()),
                         [](const auto &test) { return test.param; });

TEST_P(EveryRule, HasTheBitsOfSixStepsWithSchedulesScalerAndRounding) {
  const std::string &rule = GetParam();
  const Options scaled{{"dynamic_loss_scale", 1}, {"loss_scale", 2},  {"loss_scale_interval", 2},
                       {"clip_norm", 3},          {"ema_decay", 0.8}, {"seed", 5}};
  const std::vector<std::pair<opt_type, Options>> formats{{OPT_F32, {}},
                                                          {OPT_F64, {}},
                                                          {OPT_BF16, {}},
                                                          {OPT_F16, {{"master_weights", 1}}},
                                                          {OPT_BF16, {{"state_bits", 16}}},
                                                          {OPT_F32, {{"state_bits", 8}}}};
  std::vector<std::pair<std::string, int>> starts{{available_isas().back(), 0}};
  for (const std::string &isa : available_isas()) starts.emplace_back(isa, 3);
  for (const auto &[type, storage] : formats) {
    std::vector<Tensor> tensors{{"w", {70, 61}, type, type}, {"t", {2, 3, 4}, type, type}};
    if (!needs_matrices(rule)) tensors.push_back({"s", {}, type, type});
    Options options = storage;
    if (has_option(rule, "stack_dims")) options.push_back({"stack_dims", 0});
    if (has_option(rule, "momentum")) options.push_back({"momentum", 0.7});
    const Model fresh = model_of(rule, options, {}, tensors);
    if (try_build(fresh).status == OPT_ERR_VALUE) continue;  // it has no slot to narrow
    options.push_back({"weight_decay", 0.1});
    for (const auto &[isa, steps] : starts) {
      SCOPED_TRACE(testing::Message() << name_of(type) << " on " << isa << " after " << steps);
      const ScopedIsa cap(isa);
      Trainer run(model_of(rule, options, scaled, tensors));
      run.schedule(rule == "rprop" ? "weight_decay" : "lr",
                   {{"warmup", 2, 0, 1}, {"cosine", 2, 1, 0.1, 0, 0, 0, OPT_FOREVER, 2}}, -1);
      expect_resumes(run.train(steps), fresh);
    }
  }
}

TEST(Resume, CountsOnFromLargeSteps) {
  for (const double step : {0x1p24, 0x1p31 - 1, 0x1p32, 0x1p53 - 1}) {
    Trainer run(model_of("adam"));
    Trainer resumed(model_of("adam"));
    ASSERT_OK(call(opt_set_step, run.raw(), static_cast<uint64_t>(step)));
    ASSERT_OK(call(opt_write_state, run.raw(), 0, "step", &step, OPT_F64, 1));
    ASSERT_OK(resumed.load(run.save()));
    EXPECT_EQ(resumed.train(1).get("step"), step + 1);
    EXPECT_EQ(resumed.state(0).at("step")[0], step + 1);
    EXPECT_EQ(resumed.state(1).at("step")[0], 1);
  }
}

TEST(Resume, GoesOnInTheMiddleOfABatch) {
  for (const double scale : {1.0, std::numeric_limits<double>::infinity()}) {
    Trainer run = varied_run();
    Trainer resumed(varied_model());
    ASSERT_OK(resumed.load(run.accumulate(3, 1, scale).save()));
    for (Trainer *trainer : {&run, &resumed})
      ASSERT_OK(trainer->accumulate(4, 2).step(trainer->list()));
    EXPECT_EQ(resumed.get("skipped"), std::isinf(scale));
    expect_same_run(run, resumed);
  }
}

TEST(Resume, BringsAndDropsSlotsWithTheOptions) {
  const std::vector<std::pair<const char *, Options>> extras{
      {"sgd", {{"momentum", 0.9}}}, {"adam", {{"amsgrad", 1}}}, {"rmsprop", {{"centered", 1}}}};
  for (const auto &[rule, options] : extras) {
    const Model plain = model_of(rule);
    const Model rich = model_of(rule, options, {{"swa", 1}, {"average_start", 1}});
    expect_resumes(Trainer(rich).train(3), plain);
    expect_resumes(Trainer(plain).train(3), rich);
  }
}

TEST(Resume, KeepsSlotsWhoseOptionHasGoneToZero) {
  Trainer run(model_of("sgd", {{"momentum", 0.9}}, {{"ema_decay", 0.9}, {"average_start", 1}}));
  Trainer resumed(model_of("sgd"));
  ASSERT_OK(run.train(3).set("momentum", 0));
  ASSERT_OK(run.set("ema_decay", 0));
  ASSERT_OK(resumed.load(run.save()));
  for (Trainer *trainer : {&run, &resumed}) {
    ASSERT_OK(trainer->set("momentum", 0.5));
    ASSERT_OK(trainer->set("ema_decay", 0.5));
  }
  expect_same_run(run.train(2), resumed.train(2));
}

TEST(Resume, ReplacesAllThatTheHandleHad) {
  Trainer used(model_of("adam", {}, {{"accumulate", 1}}));
  used.schedule("lr", {{"linear", 5, 1, 0}}).set_note("old", "note").train(2).accumulate(9, 1);
  Trainer run(model_of("adam", {{"frozen", 1}}, {{"accumulate", 1}}));
  ASSERT_OK(used.load(run.save()));
  EXPECT_EQ(used.note("old"), "(none)");
  expect_same_run(run, used);
}

TEST(Resume, KeepsARunThatDiverged) {
  const Model model = model_of("prodigy", {}, {{"check_finite", 0}, {"accumulate", 1}});
  Trainer run(model);
  ASSERT_OK(run.train(1).accumulate(1, 1, NAN).step(run.list()));
  Trainer resumed(model);
  ASSERT_OK(resumed.load(run.save()));
  EXPECT_TRUE(std::isnan(resumed.state(0).at("exp_avg")[0]));
  EXPECT_TRUE(run.save() == resumed.save());
}

TEST(Resume, ReadsTheSameNormAfterANanWithAPayload) {
  const Model model = model_of("sgd", {}, {{"dynamic_loss_scale", 1}}, {{"w", {1}}});
  Trainer run(model);
  const float grad = -std::nanf("0x1234");
  opt_buffers entry = run.list()[0];
  entry.grads = &grad;
  entry.grad_count = 1;
  ASSERT_OK(run.step({entry}));
  Trainer resumed(model);
  ASSERT_OK(resumed.load(run.save()));
  EXPECT_TRUE(same_bits(std::vector{run.get("grad_norm")}, std::vector{resumed.get("grad_norm")}));
}

TEST(Resume, AgreesThatADenormalOptionIsZero) {
  constexpr double kDenormal = 1e-312;
  Trainer run(model_of("sgd", {{"weight_decay", kDenormal}}));
  ASSERT_OK(run.set("lr", -kDenormal));
  ASSERT_OK(run.set("clip_norm", kDenormal));
  for (const char *name : {"weight_decay", "lr", "clip_norm"}) EXPECT_EQ(run.get(name), 0) << name;
  expect_resumes(run, model_of("sgd"));
}

TEST(Resume, TakesAnyNamesAndNotes) {
  const std::vector<std::string> names{"__metadata__", "a/b",     "b",       "exp_avg/b",      "/",
                                       "\"\\\n\x01",   "é 名 😀", "x=1;y 2", "optstep.version"};
  Model model;
  for (const std::string &name : names) model.groups.push_back({name, "adam", {}, {{name, {2}}}});
  model.groups.push_back({"long", "adam", {}, {{std::string(1024, '"'), {3, 0}}}});
  model.groups.push_back({"empty", "adam"});
  Trainer run(model);
  run.schedule("lr", {{"linear", 9, 1, 0}}).set_note("blank", "").train(3);
  for (const std::string &name : names) run.set_note(name, name);
  Trainer resumed(model);
  ASSERT_OK(resumed.load(Document(run.save()).bytes()));
  for (const std::string &name : names) EXPECT_EQ(resumed.note(name), name);
  EXPECT_EQ(resumed.note("blank"), "");
  expect_same_run(run, resumed);
}

TEST(Resume, TakesManyTensors) {
  std::vector<Tensor> tensors(10000);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = {std::to_string(i), {i % 9}};
  const Model model = model_of("adam", {{"state_bits", 8}}, {}, tensors);
  Trainer run(model);
  Trainer resumed(model);
  ASSERT_OK(resumed.load(run.train(1).save()));
  EXPECT_TRUE(run.train(1).save() == resumed.train(1).save());
}

TEST(Resume, IsTheSameOnAnyIsaAndThreadCount) {
  const std::vector<Tensor> tensors{{"a", {300001}}, {"b", {7}}, {"c", {70000}}};
  for (const double bits : {32, 8}) {
    const auto model = [&](double threads) {
      return model_of("adam", {{"state_bits", bits}}, {{"threads", threads}}, tensors);
    };
    const std::string bytes = Trainer(model(1)).train(1).save();
    // The checksums are those that the manual defines.
    EXPECT_EQ(Document(bytes).seal().metadata, Document(bytes).metadata);
    double threads = 1;
    for (const std::string &isa : available_isas()) {
      const ScopedIsa cap(isa);
      Trainer resumed(model(++threads));
      ASSERT_OK(resumed.load(bytes));
      EXPECT_EQ(opt_isa(resumed.raw()), isa);
      EXPECT_EQ(resumed.get("threads"), threads);
      EXPECT_TRUE(resumed.save() == bytes);
    }
  }
}

TEST(Resume, ConvertsStateToAnotherWidth) {
  const auto model = [](double bits) {
    return model_of("adam", {{"state_bits", bits}}, {}, {{"w", {270001}}});
  };
  for (const double from : {32, 16, 8}) {
    Trainer run(model(from));
    const std::string bytes = run.train(1).save();
    const State saved = run.state();
    for (const double to : {32, 16, 8}) {
      Trainer resumed(model(to));
      ASSERT_OK(resumed.load(bytes));
      EXPECT_EQ(resumed.get("state_bits"), to);
      const double half_unit = to >= from ? 0 : to == 16 ? 0x1p-8 : 0x1p-3;
      for (const auto &[name, values] : resumed.state()) {
        EXPECT_TRUE(all_near(values, saved.at(name), half_unit * 1e-9, half_unit)) << from << to;
      }
    }
  }
}

TEST(Resume, GainsAndLosesMasterWeights) {
  const auto model = [](double master) {
    return model_of("adam", {{"master_weights", master}}, {}, {{"w", {99}, OPT_BF16, OPT_BF16}});
  };
  for (const double master : {0, 1}) {
    Trainer run(model(master));
    Trainer resumed(model(1 - master));
    ASSERT_OK(resumed.load(run.train(3).save()));
    EXPECT_EQ(resumed.get("master_weights"), 1 - master);
    EXPECT_TRUE(
        all_near(resumed.train(1).params(0).values(), run.train(1).params(0).values(), 0x1p-7));
  }
}

TEST(Resume, EvaluatesAlikeBeforeGainedMasterWeightsAreFilled) {
  const auto model = [](double master) {
    return model_of("nag", {{"lr", 1}, {"master_weights", master}}, {},
                    {{"w", {99}, OPT_BF16, OPT_BF16}});
  };
  Trainer run(model(0));
  Trainer resumed(model(1));
  ASSERT_OK(resumed.load(run.train(3).save()));
  EXPECT_EQ(resumed.eval(run.params(0)).values(), run.eval(run.params(0)).values());
}

TEST(Resume, TakesOneFlatBuffer) {
  const Model model = model_of("adam");
  Trainer run(model);
  const std::string bytes = run.train(1).save();
  std::vector<float> flat(20);
  const opt_buffers list{flat.data(), flat.size()};
  const Handle resumed(model);
  ASSERT_OK(call(opt_load_memory, resumed.raw(), bytes.data(), bytes.size(), 0U, &list, 1,
                 sizeof list, nullptr));
  EXPECT_EQ(flat[14], run.params(0)[14]);
  EXPECT_EQ(flat[15], run.params(1)[0]);
}

TEST(Resume, DescribesTheModelOfAVersion1File) {
  const Handle described(varied_model(), [](const opt_builder *, const opt_option *options,
                                            size_t count, opt_optimizer **out, opt_error *error) {
    const Builder builder = new_builder();
    call(opt_builder_read_file, builder.get(), CHECKPOINTS_DIR "/version1.safetensors").or_throw();
    return opt_builder_build(builder.get(), options, count, out, error);
  });
  ASSERT_OK(call(opt_load, described.raw(), CHECKPOINTS_DIR "/version1.safetensors"));
  Trainer known(varied_model());
  ASSERT_OK(known.load_file(CHECKPOINTS_DIR "/version1.safetensors"));
  EXPECT_EQ(described.get("state_bytes"), known.get("state_bytes"));
  for (size_t i = 0; i < known.list().size(); ++i)
    EXPECT_TRUE(same_bits(described.state(i), known.state(i)));
}

TEST(Resume, RaisesAScheduleFreeBetaThatOnlyVersion1Accepted) {
  const Model model = model_of("schedule_free_sgd");
  Trainer run(model);
  run.schedule("momentum", {{.curve = "linear", .steps = 4, .from = 0.01, .to = 1}}).train(2);
  for (const auto &[saved, loaded] : {std::pair{"1e-300", 1e-3}, {"0.01", 0.00505}}) {
    Document document(run.save());
    document.make_version1();
    document.set_field("optstep.group/all", "momentum", saved);
    Trainer resumed(model);
    ASSERT_OK(resumed.load(document.seal().bytes()));
    EXPECT_DOUBLE_EQ(resumed.get("momentum"), loaded);
    EXPECT_TRUE(same_bits(resumed.state(), run.state()));
  }
}

// The file is never written again: every later library must load it.
TEST(Resume, ReadsFormatVersion1) {
  const std::string path = CHECKPOINTS_DIR "/version1.safetensors";
  Trainer loaded(varied_model());
  ASSERT_OK(loaded.load_file(path));
  EXPECT_EQ(loaded.note("epoch"), "3");
  EXPECT_EQ(loaded.get("step"), 2);

  Trainer run = varied_run();
  for (Trainer *trainer : {&run, &loaded}) ASSERT_OK(trainer->step(trainer->list()));
  for (size_t i = 0; i < run.list().size(); ++i) {
    // Later kernels may round otherwise, and the first tensor's state has two bits of mantissa.
    const double relative = i == 0 ? 0.5 : 1e-3;
    EXPECT_TRUE(all_near(loaded.params(i).values(), run.params(i).values(), 0x1p-7));
    for (const auto &[name, values] : run.state(i)) {
      EXPECT_TRUE(all_near(loaded.state(i).at(name), values, 0, relative)) << name;
    }
  }
}

}  // namespace
}  // namespace optstep::test
