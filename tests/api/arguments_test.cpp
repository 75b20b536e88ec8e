// What every function owes its caller: statuses, messages, NULL pointers and struct sizes.
#include <cstring>
#include <functional>
#include <set>

#include "api/builder.hpp"
#include "api/suites.hpp"

namespace optstep::test {
namespace {

Builder builder_with_group() {
  Builder builder = new_builder();
  add_group(builder, "group", "sgd").or_throw();
  return builder;
}

TEST(Version, MatchesTheHeader) {
  EXPECT_EQ(opt_version(), std::to_string(OPT_VERSION_MAJOR) + "." +
                               std::to_string(OPT_VERSION_MINOR) + "." +
                               std::to_string(OPT_VERSION_PATCH));
}

TEST(Status, EachHasItsOwnWords) {
  std::set<std::string> seen = {"", "unknown status"};
  for (opt_status status = OPT_OK; status <= OPT_ERR_INTERNAL; ++status) {
    EXPECT_TRUE(seen.insert(opt_status_string(status)).second) << status;
  }
  for (const opt_status status : {-1, OPT_ERR_INTERNAL + 1, INT32_MIN, INT32_MAX}) {
    EXPECT_STREQ(opt_status_string(status), "unknown status");
  }
}

TEST(Error, IsUntouchedBySuccessAndMayBeNull) {
  const Handle handle("sgd", 1);
  opt_error error{"as it was"};
  EXPECT_EQ(opt_set(handle.raw(), "lr", 1, &error), OPT_OK);
  EXPECT_STREQ(error.message, "as it was");
  EXPECT_EQ(opt_set(handle.raw(), "lr", -1, nullptr), OPT_ERR_VALUE);
}

TEST(Error, ALongMessageIsCutBetweenCharacters) {
  const Handle handle("sgd", 1);
  for (std::string name : {"", "x", "xx"}) {
    for (int i = 0; i < 300; ++i) name += "€";
    opt_error error;
    std::memset(&error, 'x', sizeof error);
    ASSERT_EQ(opt_set(handle.raw(), name.c_str(), 1, &error), OPT_ERR_NAME);
    const std::string message(error.message, strnlen(error.message, sizeof error.message));
    EXPECT_LT(message.size(), sizeof error.message);
    EXPECT_EQ(std::count(message.begin(), message.end(), '\xe2'),
              std::count(message.begin(), message.end(), '\xac'));
  }
}

TEST(Null, EveryRequiredPointerIsChecked) {
  Training run(one_vector("adam", 2, {{"accumulate", 1}}));
  const Builder owner = builder_with_group();
  opt_builder *builder = owner.get();
  opt_optimizer *opt = run.raw();
  opt_optimizer *out = nullptr;
  std::array<float, 2> memory{};
  float *floats = memory.data();
  double value = 0;
  size_t size = 0;
  const char *name = nullptr;
  const opt_option unnamed{nullptr, 1};
  const opt_tensor scalar{.name = "scalar"};
  const opt_tensor nameless{};
  const opt_tensor shapeless{.name = "shapeless", .rank = 1};
  const opt_segment segment{.curve = "constant", .steps = 1, .from = 1};
  const opt_segment curveless{.steps = 1, .from = 1};
  const opt_buffers entry = run.buffers()[0];
  ASSERT_OK(call(opt_set_note, opt, "key", "value"));
  const State before = run.snapshot();

  const std::vector<Outcome> outcomes = {
      call(opt_create, nullptr, 1, nullptr, 0, &out),
      call(opt_create, "sgd", 1, nullptr, 1, &out),
      call(opt_create, "sgd", 1, &unnamed, 1, &out),
      call(opt_create, "sgd", 1, nullptr, 0, nullptr),
      call(opt_step, nullptr, floats, floats, 2),
      call(opt_step, opt, nullptr, floats, 2),
      call(opt_set, nullptr, "lr", 1),
      call(opt_set, opt, nullptr, 1),
      call(opt_get, nullptr, "lr", &value),
      call(opt_get, opt, nullptr, &value),
      call(opt_get, opt, "lr", nullptr),
      call(opt_eval_params, nullptr, floats, floats, 2),
      call(opt_eval_params, opt, nullptr, floats, 2),
      call(opt_eval_params, opt, floats, nullptr, 2),
      call(opt_reset, nullptr),
      call(opt_builder_create, nullptr),
      call(opt_builder_add_group, nullptr, "other", "sgd", nullptr, 0),
      call(opt_builder_add_group, builder, nullptr, "sgd", nullptr, 0),
      call(opt_builder_add_group, builder, "other", nullptr, nullptr, 0),
      call(opt_builder_add_group, builder, "other", "sgd", nullptr, 1),
      call(opt_builder_add_tensor, nullptr, &scalar, sizeof scalar),
      call(opt_builder_add_tensor, builder, nullptr, sizeof scalar),
      call(opt_builder_add_tensor, builder, &nameless, sizeof scalar),
      call(opt_builder_add_tensor, builder, &shapeless, sizeof scalar),
      call(opt_builder_build, nullptr, nullptr, 0, &out),
      call(opt_builder_build, builder, nullptr, 1, &out),
      call(opt_builder_build, builder, nullptr, 0, nullptr),
      call(opt_find_tensor, nullptr, "vector", &size),
      call(opt_find_tensor, opt, nullptr, &size),
      call(opt_find_tensor, opt, "vector", nullptr),
      call(opt_group_set, nullptr, "all", "lr", 1),
      call(opt_group_set, opt, "all", nullptr, 1),
      call(opt_group_get, nullptr, "all", "lr", &value),
      call(opt_group_get, opt, "all", nullptr, &value),
      call(opt_group_get, opt, "all", "lr", nullptr),
      call(opt_step_tensors, nullptr, &entry, 1, kBuffersSize),
      call(opt_step_tensors, opt, nullptr, 1, kBuffersSize),
      call(opt_measure, nullptr, 0, &entry, kBuffersSize),
      call(opt_measure, opt, 0, nullptr, kBuffersSize),
      call(opt_update, nullptr, 0, &entry, kBuffersSize),
      call(opt_update, opt, 0, nullptr, kBuffersSize),
      call(opt_finish, nullptr),
      call(opt_accumulate, nullptr, &entry, 1, kBuffersSize, 1),
      call(opt_accumulate, opt, nullptr, 1, kBuffersSize, 1),
      call(opt_discard, nullptr),
      call(opt_eval_tensor, nullptr, 0, floats, floats, OPT_F32, 2),
      call(opt_eval_tensor, opt, 0, nullptr, floats, OPT_F32, 2),
      call(opt_eval_tensor, opt, 0, floats, nullptr, OPT_F32, 2),
      call(opt_set_schedule, nullptr, nullptr, "lr", &segment, 1, sizeof segment, 0),
      call(opt_set_schedule, opt, nullptr, nullptr, &segment, 1, sizeof segment, 0),
      call(opt_set_schedule, opt, nullptr, "lr", nullptr, 1, sizeof segment, 0),
      call(opt_set_schedule, opt, nullptr, "lr", &curveless, 1, sizeof segment, 0),
      call(opt_get_scheduled, nullptr, nullptr, "lr", &value),
      call(opt_get_scheduled, opt, nullptr, nullptr, &value),
      call(opt_get_scheduled, opt, nullptr, "lr", nullptr),
      call(opt_set_step, nullptr, 1),
      call(opt_state_at, nullptr, 0, 0, &name, &size),
      call(opt_state_at, opt, 0, 0, nullptr, &size),
      call(opt_state_at, opt, 0, 0, &name, nullptr),
      call(opt_read_state, nullptr, 0, "exp_avg", floats, OPT_F32, 2),
      call(opt_read_state, opt, 0, nullptr, floats, OPT_F32, 2),
      call(opt_read_state, opt, 0, "exp_avg", nullptr, OPT_F32, 2),
      call(opt_write_state, nullptr, 0, "exp_avg", floats, OPT_F32, 2),
      call(opt_write_state, opt, 0, nullptr, floats, OPT_F32, 2),
      call(opt_write_state, opt, 0, "exp_avg", nullptr, OPT_F32, 2),
      call(opt_reset_tensor, nullptr, 0),
      call(opt_sync_params, nullptr, 0),
      call(opt_set_note, nullptr, "key", "value"),
      call(opt_set_note, opt, nullptr, "value"),
      call(opt_get_note, nullptr, "key", nullptr, 0, &size),
      call(opt_get_note, opt, nullptr, nullptr, 0, &size),
      call(opt_get_note, opt, "key", nullptr, 0, nullptr),
  };
  EXPECT_THAT(outcomes, testing::Each(fails(OPT_ERR_ARGUMENT, "NULL")));
  EXPECT_TRUE(same_bits(run.snapshot(), before));
}

TEST(Null, IsAllowedWhereTheHeaderSaysSo) {
  opt_destroy(nullptr);
  opt_builder_destroy(nullptr);
  EXPECT_STREQ(opt_isa(nullptr), "");
}

TEST(Creation, FailureLeavesNullInOut) {
  const Handle other("sgd", 1);
  opt_optimizer *out = other.raw();
  EXPECT_THAT(call(opt_create, nullptr, 1, nullptr, 0, &out), fails(OPT_ERR_ARGUMENT));
  EXPECT_EQ(out, nullptr);
  out = other.raw();
  EXPECT_THAT(call(opt_builder_build, nullptr, nullptr, 0, &out), fails(OPT_ERR_ARGUMENT));
  EXPECT_EQ(out, nullptr);
}

TEST(Creation, AnImpossibleSizeIsAnError) {
  for (const size_t n : {SIZE_MAX, SIZE_MAX / 4 + 1, SIZE_MAX / 8 + 1}) {
    EXPECT_NE(try_create("adam", n).status, OPT_OK) << n;
  }
  const Model overflowing{{{"all", "sgd", {}, {{"vast", {size_t{1} << 32, size_t{1} << 32}}}}}};
  EXPECT_THAT(try_build(overflowing), fails(OPT_ERR_ARGUMENT, "vast"));
}

TEST(Creation, TheShortFormNamesItsTensorAndGroup) {
  const Handle handle("sgd", 3, {{"clip_norm", 2}, {"lr", 0.25}, {"seed", 7}});
  size_t tensor = 1;
  EXPECT_OK(call(opt_find_tensor, handle.raw(), "params", &tensor));
  EXPECT_EQ(tensor, 0U);
  EXPECT_EQ(handle.get("lr", "default"), 0.25);
  EXPECT_EQ(handle.get("clip_norm"), 2);
}

TEST(Builder, CopiesWhatItIsGivenAndBuildsAgain) {
  Builder builder = builder_with_group();
  std::string name = "weights";
  size_t extent = 3;
  ASSERT_OK(add_tensor(builder, {.name = name.c_str(), .shape = &extent, .rank = 1}));
  name[0] = 'h';
  extent = 4;

  std::array<opt_optimizer *, 2> handles{};
  const opt_option clip{"clip_value", 1};
  ASSERT_OK(call(opt_builder_build, builder.get(), &clip, 1, handles.data()));
  ASSERT_OK(call(opt_builder_build, builder.get(), nullptr, 0, &handles[1]));
  builder.reset();
  for (opt_optimizer *opt : handles) {
    size_t index = 0;
    std::vector<float> params(3);
    const std::vector<float> grads(3, 1000);
    EXPECT_OK(call(opt_find_tensor, opt, "weights", &index));
    EXPECT_OK(call(opt_step, opt, params.data(), grads.data(), 3));
    EXPECT_FLOAT_EQ(params[2], opt == handles[0] ? -1e-3F : -1);
    opt_destroy(opt);
  }
}

TEST(Builder, ATensorJoinsTheGroupThatItNamesOrTheLast) {
  const Builder builder = builder_with_group();
  ASSERT_OK(add_group(builder, "fast", "sgd", {{"lr", 1}}));
  ASSERT_OK(add_tensor(builder, {.name = "a"}));
  EXPECT_THAT(add_tensor(builder, {.name = "b", .group = "fats"}), fails(OPT_ERR_NAME, "fats"));
  ASSERT_OK(add_tensor(builder, {.name = "b", .group = "group"}));
  ASSERT_OK(add_tensor(builder, {.name = "c"}));

  opt_optimizer *opt = nullptr;
  ASSERT_OK(call(opt_builder_build, builder.get(), nullptr, 0, &opt));
  std::vector<float> params(3);
  const std::vector<float> grads(3, 1);
  EXPECT_OK(call(opt_step, opt, params.data(), grads.data(), 3));
  EXPECT_THAT(params, testing::ElementsAre(-1, -1e-3F, -1));
  opt_destroy(opt);
}

TEST(Builder, ATensorNeedsAGroup) {
  EXPECT_THAT(add_tensor(new_builder(), {.name = "early"}), fails(OPT_ERR_SEQUENCE, "group"));
}

// A struct as a later version of the header might declare it.
template <class Struct>
struct Grown {
  Struct known;
  std::array<uint64_t, 2> added{};
};

template <class Struct>
void expect_size_checked(std::vector<Grown<Struct>> list,
                         const std::function<Outcome(const Struct *, size_t)> &function) {
  const Struct *first = &list[0].known;
  for (const size_t size : {size_t{0}, sizeof(void *), sizeof(Struct) - 1}) {
    EXPECT_THAT(function(first, size), fails(OPT_ERR_ARGUMENT, "size")) << size;
  }
  list.back().added.back() = uint64_t{1} << 63;
  EXPECT_THAT(function(first, sizeof(Grown<Struct>)), fails(OPT_ERR_ARGUMENT, "fields"));
  list.back().added.back() = 0;
  EXPECT_OK(function(first, sizeof(Grown<Struct>)));
}

TEST(StructSize, OfATensor) {
  const Builder builder = builder_with_group();
  expect_size_checked<opt_tensor>({{{.name = "scalar"}}}, [&](const auto *tensor, size_t size) {
    return call(opt_builder_add_tensor, builder.get(), tensor, size);
  });
}

TEST(StructSize, OfSegments) {
  const Handle handle("sgd", 1, {{"lr", 1}});
  expect_size_checked<opt_segment>(
      {{{"constant", 0, 2}}, {{"constant", 1, 3}}}, [&](const auto *segments, size_t size) {
        return call(opt_set_schedule, handle.raw(), nullptr, "lr", segments, 2, size, 0);
      });
  EXPECT_EQ(scheduled(handle, "lr"), 3);
}

TEST(StructSize, OfBuffers) {
  Training run(matrices("adam", {{"accumulate", 1}}));
  const std::vector<opt_buffers> entries = run.buffers();
  const std::vector<Grown<opt_buffers>> list = {{entries[0]}, {entries[1]}, {entries[2]}};
  expect_size_checked<opt_buffers>(list, [&](const auto *first, size_t size) {
    return call(opt_step_tensors, run.raw(), first, 3, size);
  });
  Training plain(matrices("adam"));
  plain.train(1);
  EXPECT_TRUE(same_bits(run.progress(), plain.progress()));

  for (const auto part : {opt_measure, opt_update}) {
    expect_size_checked<opt_buffers>({list[0]}, [&](const auto *entry, size_t size) {
      return call(part, run.raw(), 0, entry, size);
    });
  }
  ASSERT_OK(run.finish());
  expect_size_checked<opt_buffers>(list, [&](const auto *first, size_t size) {
    return call(opt_accumulate, run.raw(), first, 3, size, 1);
  });
}

}  // namespace
}  // namespace optstep::test
