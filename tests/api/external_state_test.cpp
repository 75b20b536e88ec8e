// State in the caller's memory.
#include <cstring>

#include "api/lent.hpp"
#include "api/suites.hpp"

namespace optstep::test {
namespace {

EACH_RULE_SUITE(ExternalByRule);

// The rule in each width of state and type of parameter that it takes, with an average.
std::vector<Model> variants(const std::string &rule) {
  std::vector<Model> models;
  for (const auto &[type, options] : {std::pair<opt_type, Options>{OPT_F32, {}},
                                      {OPT_F64, {}},
                                      {OPT_F16, {{"master_weights", 1}}},
                                      {OPT_BF16, {{"state_bits", 16}}},
                                      {OPT_F32, {{"state_bits", 8}}}}) {
    Model model = matrices(rule, {{"ema_decay", 0.8}, {"clip_norm", 3}}, options, type);
    model.groups.push_back({"rest", "nadam", {}, {{"bias", {7}}, {"empty", {0}}}});
    if (try_build(model).status == OPT_OK) models.push_back(model);
  }
  EXPECT_GE(models.size(), 3U);
  return models;
}

TEST_P(ExternalByRule, HasTheBitsOfAnOwningHandleAndGoesOnInAnother) {
  for (const Model &model : variants(rule())) {
    Training owning(model);
    Lent first(model);
    owning.train(3);
    first.train(3);
    EXPECT_TRUE(same_bits(first.progress(), owning.progress()));
    EXPECT_EQ(first.handle.get("state_bytes"), owning.handle.get("state_bytes"));

    Lent second(model);
    second.states = first.states;
    second.groups = first.groups;
    second.params = first.params;
    ASSERT_OK(load(second.handle, save(first.handle), {}, OPT_LOAD_HANDLE_ONLY));
    owning.train(2);
    second.train(2);
    EXPECT_TRUE(same_bits(second.progress(), owning.progress()));
  }
}

TEST_P(ExternalByRule, SharesCheckpointsWithAnOwningHandle) {
  for (const Model &model : variants(rule())) {
    Training owning(model);
    owning.train(2);
    const std::vector<uint8_t> bytes = save(owning.handle, owning.buffers());
    Lent lent(model);
    ASSERT_OK(load(lent.handle, bytes, lent.entries()));
    EXPECT_EQ(save(lent.handle, lent.entries()), bytes);
    owning.train(2);
    lent.train(2);
    EXPECT_EQ(save(lent.handle, lent.with_state(std::vector<opt_buffers>(lent.tensors.size()))),
              save(owning.handle));
  }
}

TEST_P(ExternalByRule, AccumulatesResetsAndLeavesATensorStill) {
  const Model model = matrices(rule(), {{"accumulate", 1}, {"swa", 1}});
  Training owning(model);
  Lent lent(model);
  const auto run = [](Training &training, const auto &with_state, const auto &inside) {
    for (int step = 0; step < 4; ++step) {
      for (int piece = 0; piece < 2; ++piece) {
        training.draw(2 * step + piece);
        std::vector<opt_buffers> entries = training.buffers();
        if (step == 1 || piece == 1) entries[0].grads = nullptr;
        ASSERT_OK(training.accumulate(with_state(entries), 1 + piece));
      }
      ASSERT_OK(training.handle.step(with_state(training.buffers_without_grads())));
      inside([&] {
        EXPECT_OK(step == 1 ? call(opt_reset_tensor, training.raw(), 1)
                            : call(opt_sync_params, training.raw(), 2));
        EXPECT_OK(write_state(training.handle, 2, "step", {9}));
      });
    }
  };
  run(owning, [](auto list) { return list; }, [](const auto &body) { body(); });
  run(
      lent, [&](auto list) { return lent.with_state(list); },
      [&](const auto &body) { lent.lending(body).or_throw(); });
  EXPECT_TRUE(same_bits(lent.progress(), owning.progress()));
}

TEST(External, StepsInPartsAndFromOneFlatEntry) {
  const Model model = matrices("adam", {{"ema_decay", 0.5}});
  Training owning(model);
  Lent in_parts(model);
  Lent flat(model);
  ASSERT_OK(owning.step());
  ASSERT_OK(in_parts.step_in_parts(in_parts.entries()));
  EXPECT_TRUE(same_bits(in_parts.progress(), owning.progress()));

  Array params = join(flat.params);
  const Array grads = join(flat.grads);
  std::vector<opt_state_buffer> all;
  for (StateArrays &state : flat.states)
    all.insert(all.end(), state.buffers().begin(), state.list.end());
  opt_buffers entry = buffers(params, grads);
  entry.state = all.data();
  entry.state_count = all.size() - 1;
  EXPECT_THAT(flat.handle.step({entry}), fails(OPT_ERR_ARGUMENT, "arrays"));
  ++entry.state_count;
  ASSERT_OK(flat.handle.step({entry}));
  EXPECT_TRUE(same_bits(params, join(owning.params)));

  // The other tensors' averages need their state.
  const opt_buffers first = in_parts.entries()[0];
  for (const auto part : {opt_measure, opt_update})
    ASSERT_OK(call(part, in_parts.raw(), 0, &first, kBuffersSize));
  EXPECT_THAT(in_parts.finish(), fails(OPT_ERR_ARGUMENT, "opt_with_state"));
  ASSERT_OK(in_parts.lending([&] { EXPECT_OK(in_parts.finish()); }));
  ASSERT_OK(owning.handle.step({owning.buffers()[0], {}, {}}));
  EXPECT_TRUE(same_bits(in_parts.progress(), owning.progress()));
}

TEST(External, FloatStateIsAPlainArrayThatTheCallerMayEdit) {
  Lent run(Model{{{"all", "adam", {}, {{"w", {2, 3}, OPT_F32, OPT_F32, OPT_COLUMN_MAJOR}}}}});
  const std::vector<opt_state_info> &layout = run.states[0].layout;
  ASSERT_EQ(layout.size(), 3U);
  EXPECT_THAT(
      std::tuple(std::string(layout[0].name), layout[0].type, layout[0].rank, layout[0].bytes),
      testing::FieldsAre("step", OPT_F64, 0, 8));
  EXPECT_THAT(
      std::tuple(std::string(layout[1].name), layout[1].type, layout[1].flags, layout[1].bytes),
      testing::FieldsAre("exp_avg", OPT_F32, OPT_STATE_LIKE_PARAMS, 24));
  EXPECT_THAT(std::vector(layout[1].shape, layout[1].shape + layout[1].rank),
              testing::ElementsAre(2, 3));

  double step = 41;
  std::memcpy(run.states[0].memory[0].data(), &step, sizeof step);
  run.grads[0] = Array(OPT_F32, 6, 10);
  ASSERT_OK(run.step());
  float moment = 0;
  std::memcpy(&step, run.states[0].memory[0].data(), sizeof step);
  std::memcpy(&moment, &run.states[0].memory[1][20], sizeof moment);
  EXPECT_EQ(step, 42);
  EXPECT_FLOAT_EQ(moment, 1);
}

TEST(External, BadStateIsRefusedAndNothingChanges) {
  Lent run(matrices("prodigy"));
  run.train(2);
  const State before = run.progress();
  const auto step_with = [&](const auto &spoil) {
    std::vector<opt_buffers> entries = run.entries();
    spoil(entries, run.states[1].list);
    return run.handle.step(entries);
  };
  const auto refused = [](const char *cause) { return fails(OPT_ERR_ARGUMENT, cause); };
  EXPECT_THAT(step_with([](auto &e, auto &) { --e[1].state_count; }), refused("arrays of state"));
  EXPECT_THAT(step_with([](auto &e, auto &) { e[1].state = nullptr; }), refused("NULL"));
  EXPECT_THAT(step_with([](auto &e, auto &) { e[1].state_count = 0; }),
              refused("state of tensor 'second'"));
  EXPECT_THAT(step_with([](auto &e, auto &) {
                for (opt_buffers &entry : e) entry.group_state_count = 0;
              }),
              refused("state of group 'all'"));
  EXPECT_THAT(step_with([](auto &e, auto &s) { e[2].group_state = s.data(); }), refused("differ"));
  EXPECT_THAT(step_with([](auto &, auto &s) { s[2].bytes -= 4; }),
              refused("exp_avg of tensor 'second' takes 1188"));
  EXPECT_THAT(step_with([](auto &, auto &s) { s[2].data = nullptr; }), refused("NULL"));
  EXPECT_THAT(step_with([](auto &, auto &s) { s[2].data = static_cast<char *>(s[2].data) + 1; }),
              refused("aligned"));
  EXPECT_THAT(step_with([](auto &, auto &s) { s[2].data = s[3].data; }), refused("overlaps"));
  EXPECT_THAT(step_with([](auto &e, auto &s) { s[0] = e[0].state[0]; }), refused("overlaps step"));
  EXPECT_THAT(step_with([](auto &e, auto &s) { s[2].data = e[1].params; }),
              refused("overlaps the parameters"));
  ASSERT_OK(run.lending([] {}));
  EXPECT_THAT(step_with([](auto &e, auto &s) { e[0].grads = s[2].data; }),
              refused("overlaps a gradient"));
  for (const auto &[place, value] : {std::pair{0, -1.0}, {0, 0.5}, {0, kNan}, {1, 2.0}}) {
    double bad = value;
    EXPECT_THAT(step_with([&, at = place](auto &, auto &s) { s[at].data = &bad; }),
                fails(OPT_ERR_VALUE, "opt_init_state"));
  }
  EXPECT_TRUE(same_bits(run.progress(), before));
}

TEST(External, CallsThatLackTheStateSayWhereItGoes) {
  Lent run(one_vector("adam", 3));
  std::vector<float> values(3);
  EXPECT_THAT(call(opt_reset, run.raw()), fails(OPT_ERR_ARGUMENT, "opt_with_state"));
  EXPECT_THAT(call(opt_read_state, run.raw(), 0, "exp_avg", values.data(), OPT_F32, 3),
              fails(OPT_ERR_ARGUMENT, "opt_with_state"));
  EXPECT_THAT(run.handle.step(values, {1, 2, 3}), fails(OPT_ERR_UNSUPPORTED, "opt_step_tensors"));
  EXPECT_THAT(call(opt_save, run.raw(), "never_written"),
              fails(OPT_ERR_ARGUMENT, "external_state"));
  EXPECT_THAT(load(run.handle, save(run.handle), run.entries()),
              fails(OPT_ERR_MISMATCH, "OPT_LOAD_HANDLE_ONLY"));
  ASSERT_OK(run.lending([&] {
    EXPECT_THAT(run.step(), fails(OPT_ERR_SEQUENCE, "opt_with_state"));
    EXPECT_THAT(call(opt_add_group, run.raw(), "more", "sgd", nullptr, 0), fails(OPT_ERR_SEQUENCE));
    EXPECT_OK(call(opt_reset, run.raw()));
  }));

  Training owning(one_vector("adam", 3));
  EXPECT_THAT(owning.handle.step(run.entries()), fails(OPT_ERR_ARGUMENT, "owns its state"));
  EXPECT_THAT(call(opt_init_state, owning.raw(), 0, run.entries().data(), kBuffersSize),
              fails(OPT_ERR_UNSUPPORTED, "external_state"));
}

TEST(External, ALoadThatChangesTheLayoutTakesTwoSteps) {
  Training saved(one_vector("adam", 5, {{"ema_decay", 0.5}}));
  saved.train(2);
  const std::vector<uint8_t> bytes = save(saved.handle, saved.buffers());
  Lent run(one_vector("adam", 5));
  EXPECT_THAT(load(run.handle, bytes, run.entries()),
              fails(OPT_ERR_MISMATCH, "OPT_LOAD_HANDLE_ONLY"));
  ASSERT_OK(load(run.handle, bytes, {}, OPT_LOAD_HANDLE_ONLY));
  run.lay_out();
  ASSERT_OK(load(run.handle, bytes, run.entries()));
  EXPECT_TRUE(same_bits(run.progress(), saved.progress()));
}

TEST(StructSize, ThatOfVersion1IsAccepted) {
  struct OldBuffers {
    void *params;
    size_t param_count;
    const void *grads;
    size_t grad_count;
    opt_type param_type, grad_type;
    const int64_t *rows;
    size_t row_count;
  };
  Training run(matrices("adam"));
  Training old(run.model);
  std::vector<OldBuffers> entries;
  for (const opt_buffers &b : old.buffers())
    entries.push_back({b.params, b.param_count, b.grads, b.grad_count});
  for (int step = 0; step < 2; ++step) {
    ASSERT_OK(run.step());
    ASSERT_OK(call(opt_step_tensors, old.raw(),
                   reinterpret_cast<const opt_buffers *>(entries.data()), entries.size(),
                   sizeof(OldBuffers)));
  }
  EXPECT_TRUE(same_bits(old.snapshot(), run.snapshot()));
}

}  // namespace
}  // namespace optstep::test
