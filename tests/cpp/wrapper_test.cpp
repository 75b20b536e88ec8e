// Calls every function of opt.h, and only through opt.hpp: covers_c_api.cmake reads its symbols.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <optstep/opt.hpp>

namespace {
struct OwnBFloat16 {
  std::uint16_t bits;
};
}  // namespace

template <>
struct optstep::TypeOf<OwnBFloat16> : std::integral_constant<opt_type, OPT_BF16> {};

namespace {

using optstep::buffers;
using optstep::Builder;
using optstep::grads_only;
using optstep::Optimizer;
using optstep::params_only;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::StrEq;
using Floats = std::vector<float>;

static_assert(!std::is_copy_constructible_v<Optimizer> && !std::is_copy_constructible_v<Builder>);
static_assert(std::is_nothrow_move_constructible_v<Optimizer>);
static_assert(std::is_nothrow_move_assignable_v<Optimizer>);
static_assert(!std::is_convertible_v<const Floats &, optstep::Span<float>>);
static_assert(!std::is_convertible_v<const Floats &, optstep::Array>);
static_assert(!std::is_convertible_v<std::vector<double> &, optstep::Span<float>>);
static_assert(!std::is_convertible_v<std::vector<int> &, optstep::ConstArray>);
static_assert(std::is_convertible_v<optstep::Array, optstep::ConstArray>);
static_assert(!std::is_convertible_v<optstep::ConstArray, optstep::Array>);

template <class Action>
void expect_error(opt_status status, const char *words, Action action) {
  try {
    action();
    ADD_FAILURE() << "no error about " << words;
  } catch (const optstep::Error &error) {
    EXPECT_EQ(error.status(), status);
    EXPECT_THAT(error.what(), HasSubstr(words));
  }
}

Optimizer half_step(std::size_t n) { return {"sgd", n, {{"lr", 0.5}}}; }

TEST(Cpp, NamesTheVersionStatusesAndIsa) {
  EXPECT_EQ(optstep::version().find(std::to_string(OPT_VERSION_MAJOR) + "."), 0U);
  EXPECT_EQ(optstep::status_string(-1), "unknown status");
  EXPECT_THAT(half_step(1).isa(), testing::AnyOf("sse2", "avx2", "avx512", "neon", "portable"));
}

TEST(Cpp, ListsRulesAndOptions) {
  EXPECT_THAT(optstep::rules(), Contains(Field(&opt_rule_info::name, StrEq("adamw"))));
  EXPECT_THAT(optstep::options("adam"), Contains(Field(&opt_option_info::name, StrEq("beta2"))));
  EXPECT_THAT(optstep::options(), Contains(Field(&opt_option_info::name, StrEq("clip_norm"))));
}

TEST(Cpp, StepsAnyContiguousRange) {
  Optimizer opt = half_step(2);
  float params[] = {4, 4};
  const std::array<float, 2> grads{1, 2};
  opt.step(params, grads);
  opt.step({params, 2}, Floats{1, 2});
  opt.step_tensors({buffers({params, 2}, {grads.data(), 2, OPT_F32})});
  EXPECT_THAT(params, ElementsAre(2.5, 1));
}

TEST(Cpp, StepsAllOfAMatrix) {
  // Its size() would be that of one dimension.
  static_assert(!std::is_convertible_v<float (&)[2][3], optstep::Span<float>>);
  static_assert(!std::is_convertible_v<float (&)[2][3], optstep::Array>);
  Floats params(6, 1);
  Builder()
      .add_group("all", "sgd", {{"lr", 0.5}})
      .add_tensor({"w", {2, 3}})
      .build()
      .step_tensors({buffers(params, Floats(6, 1))});
  EXPECT_THAT(params, Each(0.5));
}

TEST(Cpp, StepsEveryElementType) {
  std::vector<double> wide{1};
  std::vector<OwnBFloat16> own{{0x3f80}};
  std::vector<optstep::Float16> half{optstep::Float16{0x3c00}};
  Builder()
      .add_group("all", "sgd", {{"lr", 0.5}})
      .add_tensor({"wide", {1}, OPT_F64})
      .add_tensor({"own", {}, OPT_BF16, OPT_F32})
      .add_tensor({"half", {1}, OPT_F16, OPT_BF16})
      .build()
      .step_tensors({buffers(wide, std::array{1.0}), buffers(own, Floats{1}),
                     buffers(half, std::array{optstep::BFloat16{0x3f80}})});
  EXPECT_EQ(wide[0], 0.5);
  EXPECT_EQ(own[0].bits, 0x3f00);
  EXPECT_EQ(half[0], optstep::Float16{0x3800});
}

TEST(Cpp, StepsSparseRows) {
  Optimizer opt = Builder()
                      .add_group("all", "sgd", {{"lr", 0.5}})
                      .add_tensor({"table", {2, 3}, OPT_F32, OPT_F32, OPT_COLUMN_MAJOR, 1})
                      .build();
  Floats table(6, 1);
  opt.step_tensors({buffers(table, Floats{1, 2}, std::vector<std::int64_t>{1})});
  opt.step_tensors({buffers(table, Floats{}, std::vector<std::int64_t>{})});
  EXPECT_THAT(table, ElementsAre(1, 1, 0.5, 0, 1, 1));
}

TEST(Cpp, ErrorsCarryTheStatusAndMessage) {
  expect_error(OPT_ERR_NAME, "adamm", [] { return Optimizer("adamm", 1); });
  expect_error(OPT_ERR_VALUE, "lr", [] { return Optimizer("adam", 1, {{"lr", -1}}); });
}

TEST(Cpp, RefusesArraysThatDiffer) {
  Optimizer opt = half_step(2);
  Floats params(2, 1);
  Floats shorter(1);
  std::vector<double> wider(2);
  expect_error(OPT_ERR_ARGUMENT, "length", [&] { opt.step(params, shorter); });
  expect_error(OPT_ERR_ARGUMENT, "length", [&] { opt.eval_params(shorter, params); });
  expect_error(OPT_ERR_ARGUMENT, "length", [&] { opt.eval_tensor(0, shorter, params); });
  expect_error(OPT_ERR_ARGUMENT, "type", [&] { opt.eval_tensor(0, wider, params); });
  EXPECT_THAT(params, Each(1));
}

TEST(Cpp, AnEmptyGradientIsNotAMissingOne) {
  Floats params(2);
  expect_error(OPT_ERR_ARGUMENT, "params",
               [&] { half_step(2).step_tensors({buffers(params, Floats{})}); });
}

TEST(Cpp, MovingHandsOverTheHandle) {
  std::vector<Optimizer> owner;
  owner.push_back(half_step(1));
  const Optimizer taken = std::move(owner[0]);
  EXPECT_EQ(taken.get("lr"), 0.5);
  EXPECT_EQ(owner[0].handle(), nullptr);
  expect_error(OPT_ERR_ARGUMENT, "NULL", [&] { owner[0].reset(); });
}

TEST(Cpp, AccumulatesAndDiscards) {
  Optimizer opt("sgd", 1, std::vector<optstep::Option>{{"lr", 1}, {"accumulate", 1}});
  Floats params{0};
  opt.accumulate({grads_only(Floats{100})});
  opt.discard();
  opt.accumulate({grads_only(Floats{1})}, 3);
  opt.accumulate({grads_only(Floats{5})});
  opt.step_tensors({params_only(params)});
  EXPECT_FLOAT_EQ(params[0], -2);
}

TEST(Cpp, EvaluatesAndRestartsTheAverage) {
  Optimizer opt("sgd", 1, {{"lr", 1}, {"ema_decay", 0.5}});
  Floats params{4};
  Floats average(1);
  opt.step(params, Floats{2});
  opt.eval_params(params, average);
  EXPECT_EQ(average[0], 3);
  opt.sync_params();
  opt.eval_tensor(OPT_ALL_TENSORS, params, average);
  EXPECT_EQ(average[0], 2);
}

// Two groups, with a tensor in each.
struct CppModel : testing::Test {
  static Optimizer create() {
    return Builder()
        .add_group("weights", "sgd", {{"lr", 0.5}, {"momentum", 0.5}})
        .add_group("biases", "sgd", {{"lr", 0.25}})
        .add_tensor({"w", {2, 2}}, "weights")
        .add_tensor({"b", {1}})
        .build({{"clip_norm", 100}});
  }
  void step() { opt.step_tensors({buffers(w, dw), buffers(b, db)}); }
  Floats momentum() const {
    Floats values(4);
    opt.read_state(0, "momentum_buffer", values);
    return values;
  }

  Optimizer opt = create();
  Floats w = Floats(4, 2), dw = Floats(4, 2), b{2}, db{3};
};

TEST_F(CppModel, ATensorWithoutAGradientStandsStill) {
  opt.step_tensors({buffers(w, dw), params_only(b)});
  EXPECT_THAT(w, Each(1));
  EXPECT_EQ(b[0], 2);
}

TEST_F(CppModel, StepsInParts) {
  const std::size_t bias = opt.find_tensor(std::string("b"));
  opt.measure(0, grads_only(dw));
  opt.measure(bias, grads_only(db));
  EXPECT_EQ(opt.get("grad_norm"), 5);
  opt.update(0, buffers(w, dw));
  opt.update(bias, buffers(b, db));
  opt.finish();
  EXPECT_THAT(w, Each(1));
  EXPECT_EQ(b[0], 1.25);
  EXPECT_EQ(opt.get("step"), 1);
}

TEST_F(CppModel, SetsOptionsAndSchedules) {
  opt.set("lr", 2);
  opt.group_set("biases", "lr", 4);
  EXPECT_EQ(opt.group_get("weights", "lr"), 2);
  opt.set_schedule(nullptr, "lr", {{"constant", 2, 1}, {"linear", 4, 1, 0}}, 1);
  opt.set_step(4);
  EXPECT_EQ(opt.get_scheduled("biases", "lr"), 3);
  opt.set_schedule("biases", "lr", {});
  EXPECT_EQ(opt.get_scheduled("biases", "lr"), 4);
}

TEST_F(CppModel, ListsWritesAndResetsState) {
  step();
  const auto states = opt.states(0);
  ASSERT_EQ(states.size(), 2U);
  EXPECT_EQ(states[1].name, "momentum_buffer");
  EXPECT_EQ(states[1].count, 4U);
  opt.write_state(0, "momentum_buffer", std::vector<double>(4, 7));
  EXPECT_THAT(momentum(), Each(7));
  opt.reset_tensor(0);
  EXPECT_THAT(momentum(), Each(0));
  opt.reset();
  EXPECT_EQ(opt.get("step"), 0);
}

TEST_F(CppModel, KeepsNotes) {
  opt.set_note("époque", "3");
  opt.set_note("empty", "");
  EXPECT_EQ(opt.get_note("époque"), "3");
  EXPECT_EQ(opt.get_note("empty"), "");
  opt.set_note("empty", nullptr);
  expect_error(OPT_ERR_NAME, "empty", [&] { return opt.get_note("empty"); });
}

TEST_F(CppModel, SavesToFiles) {
  const std::string path = testing::TempDir() + "optstep_cpp_" + std::to_string(getpid());
  step();
  opt.save(path);
  step();
  opt.load(path);
  EXPECT_THAT(momentum(), Each(2));

  opt.save_file(path, {params_only(w), params_only(b)});
  const Floats saved = w;
  step();
  EXPECT_EQ(opt.load_file(path, {params_only(w), params_only(b)}), 2U);
  EXPECT_EQ(w, saved);
  std::filesystem::remove(path);
}

TEST_F(CppModel, SavesToMemory) {
  step();
  const std::vector<optstep::Buffers> params{params_only(w), params_only(b)};
  const std::vector<std::byte> bytes = opt.save_memory(params);
  step();
  opt = create();
  EXPECT_EQ(opt.load_memory(bytes, params, OPT_LOAD_STATE_ONLY), 2U);
  EXPECT_THAT(w, Each(1));
  EXPECT_THAT(momentum(), Each(2));
  EXPECT_EQ(opt.get("step"), 0);
}

TEST_F(CppModel, ChangesItsTensors) {
  step();
  opt.add_group("late", "adam");
  opt.add_tensors({{"table", {2, 3}}, {"extra", {4}}});
  opt.remap_rows(2, std::vector<std::int64_t>{1, -1, 0});
  opt.remove_tensors({3});
  opt.add_group("unused", "sgd");
  opt.remove_group("unused");
  EXPECT_THAT(momentum(), Each(2));

  const std::vector<optstep::Tensor> saved = Builder().read_memory(opt.save_memory()).tensors();
  ASSERT_EQ(saved.size(), 3U);
  EXPECT_EQ(saved[2].group, "late");
  EXPECT_THAT(saved[2].shape, ElementsAre(3, 3));
  expect_error(OPT_ERR_IO, "missing", [] { Builder().read_file("missing"); });
}

TEST(Cpp, LeavesTheStateToItsCaller) {
  Optimizer opt("momentum", 2, {{"lr", 1}, {"external_state", 1}});
  ASSERT_THAT(opt.state_layout(0), ElementsAre(Field(&opt_state_info::name, StrEq("step")),
                                               Field(&opt_state_info::name, StrEq("velocity"))));
  double step = -1;
  Floats params{5, 5};
  Floats velocity{7, 7};
  const Floats grads{1, 2};
  const std::array<optstep::StateBuffer, 2> state{{{&step, sizeof step}, {velocity.data(), 8}}};
  const optstep::Buffers entry = optstep::with_state(buffers(params, grads), state);
  opt.init_state(0, entry);
  opt.step_tensors({entry});
  EXPECT_EQ(step, 1);
  EXPECT_THAT(velocity, ElementsAre(-1, -2));

  opt.with_state(0, {entry}, [&] { opt.reset_tensor(0); });
  EXPECT_THAT(velocity, Each(0));
  expect_error(OPT_ERR_ARGUMENT, "no tensor 4",
               [&] { opt.with_state(0, {entry}, [&] { opt.reset_tensor(4); }); });
}

TEST(Cpp, RunsOnAPoolOfItsCallers) {
  Floats params(1 << 17, 1);
  const Floats grads = params;
  Optimizer opt("sgd", params.size(), {{"lr", 1}});
  size_t ran = 0;
  const auto pool = [&](size_t tasks, const auto &task) {
    for (size_t i = 0; i < tasks; ++i, ++ran) task(i);
  };
  opt.set_parallel_for(pool, 2);
  opt.step(params, grads);
  EXPECT_EQ(ran, 4U);
  EXPECT_THAT(params, Each(0));
}

}  // namespace
