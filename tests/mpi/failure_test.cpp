// One rank's mistake is the same error on every rank, and changes nothing.
#include <cmath>
#include <functional>

#include "mpi/world.hpp"

namespace optstep::test {
namespace {

class Refusal : public testing::Test {
 protected:
  void SetUp() override { take_good_step(); }

  void TearDown() override {
    take_good_step();
    EXPECT_TRUE(same_bits(flat(params), flat(expected)));
    EXPECT_TRUE(holds_share_of(handle, whole, model));
  }

  void take_good_step() {
    grads = grads_of(model, 0, 0);
    EXPECT_OK(step(handle, buffers_of(params, grads)));
    EXPECT_OK(whole.step(buffers_of(expected, grads)));
  }

  Outcome step_where_last(const std::function<void(std::vector<opt_buffers> &)> &spoil) {
    std::vector<opt_buffers> list = buffers_of(params, grads);
    if (is_last()) spoil(list);
    return step(handle, list);
  }

  Outcome plain_step() { return step(handle, buffers_of(params, grads)); }

  Model model = mixed_sizes("adam");
  Handle handle{model, in_pieces()};
  Handle whole{model};
  Arrays params = params_of(model);
  Arrays expected = params;
  Arrays grads;
};

TEST_F(Refusal, NamesTheRankAndIndexOfANonFiniteElement) {
  if (is_last()) grads[5].set(9000, -INFINITY);
  EXPECT_THAT(
      plain_step(),
      fails(OPT_ERR_NONFINITE, from_last() + "the gradient of tensor 't5' at index 9000 is -Inf"));
  grads = grads_of(model, 0);
  if (rank() == 0) grads[0].set(13'230, NAN);
  EXPECT_THAT(plain_step(), fails(OPT_ERR_NONFINITE,
                                  "rank 0: the gradient of tensor 't0' at index 13230 is NaN"));
}

TEST_F(Refusal, OfAMeanWhoseSquareOverflows) {
  grads[0].set(13'000, 3e38);
  EXPECT_THAT(plain_step(), fails(OPT_ERR_NONFINITE, "at index 13000 is 3"));
}

TEST_F(Refusal, OfOneRanksBuffers) {
  EXPECT_THAT(
      step_where_last([](auto &list) { --list[0].grad_count; }),
      fails(OPT_ERR_ARGUMENT, from_last() + "tensor 't0' needs a gradient of 13231 elements"));
  EXPECT_THAT(step_where_last([](auto &list) { list.pop_back(); }),
              fails(OPT_ERR_ARGUMENT, "has 8 tensors"));
  EXPECT_THAT(step_where_last([](auto &list) { list[1] = {}; }),
              fails(OPT_ERR_ARGUMENT, "params is NULL for tensor 't1'"));
  EXPECT_THAT(step_where_last([](auto &list) { list[1] = {list[0].params, 7}; }),
              fails(OPT_ERR_ARGUMENT, "overlap"));
  const std::vector<opt_buffers> list = buffers_of(params, grads);
  EXPECT_THAT(call(opt_mpi_step, handle.raw(), is_last() ? nullptr : list.data(), list.size(),
                   sizeof list[0], 1),
              fails(OPT_ERR_ARGUMENT, from_last() + "buffers is NULL"));
}

TEST_F(Refusal, OfWeightsThatGiveNoMean) {
  for (const double bad : {-1.0, double{NAN}, double{INFINITY}}) {
    EXPECT_THAT(step(handle, buffers_of(params, grads), is_last() ? bad : 1),
                fails(OPT_ERR_VALUE, from_last() + "weight"));
  }
  EXPECT_THAT(step(handle, buffers_of(params, grads), 0), fails(OPT_ERR_VALUE, "0 on every rank"));
}

TEST_F(Refusal, ToAccumulateWithoutRoom) {
  EXPECT_THAT(accumulate(handle, buffers_of(params, grads), 1),
              fails(OPT_ERR_UNSUPPORTED, "accumulate 1"));
}

TEST_F(Refusal, OfOneRanksEvalArguments) {
  Array out(OPT_F32, 7, 5);
  EXPECT_THAT(
      call(opt_mpi_eval, handle.raw(), 1, params[1].data(), out.data(), OPT_F32, is_last() ? 6 : 7),
      fails(OPT_ERR_ARGUMENT, from_last() + "n is 6"));
  EXPECT_THAT(out.values(), testing::Each(5));
}

TEST_F(Refusal, OfCallsThatNeedTheWholeModel) {
  const std::vector<opt_buffers> list = buffers_of(params, grads);
  std::vector<float> floats(flat(params).size());
  const auto names = [](const char *collective) { return fails(OPT_ERR_UNSUPPORTED, collective); };
  opt_optimizer *opt = handle.raw();
  EXPECT_THAT(handle.step(floats, std::vector(floats)), names("opt_mpi_step"));
  EXPECT_THAT(handle.step(list), names("opt_mpi_step"));
  EXPECT_THAT(call(opt_measure, opt, 0, list.data(), sizeof list[0]), names("opt_mpi_step"));
  EXPECT_THAT(call(opt_update, opt, 0, list.data(), sizeof list[0]), names("opt_mpi_step"));
  EXPECT_THAT(call(opt_finish, opt), names("opt_mpi_step"));
  EXPECT_THAT(call(opt_accumulate, opt, list.data(), list.size(), sizeof list[0], 1),
              names("opt_mpi_accumulate"));
  EXPECT_THAT(call(opt_eval_params, opt, floats.data(), floats.data(), floats.size()),
              names("opt_mpi_eval"));
  size_t length = 0;
  EXPECT_THAT(call(opt_save, opt, "unused"), names("opt_mpi_save"));
  EXPECT_THAT(call(opt_save_memory, opt, nullptr, 0, &length, nullptr, 0, 0),
              names("opt_mpi_save"));
  EXPECT_THAT(call(opt_load, opt, "unused"), names("opt_mpi_load"));
  EXPECT_THAT(call(opt_load_memory, opt, nullptr, 0, 0, nullptr, 0, 0, nullptr),
              names("opt_mpi_load"));
  EXPECT_THAT(step(whole, list), fails(OPT_ERR_ARGUMENT, "opt_mpi_build"));
  EXPECT_THAT(call(opt_mpi_step, nullptr, list.data(), list.size(), sizeof list[0], 1),
              fails(OPT_ERR_ARGUMENT, "opt is NULL"));
}

TEST_F(Refusal, OfRanksThatHaveDriftedApart) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const auto differs = [](const char *text) { return fails(OPT_ERR_MISMATCH, from_last() + text); };
  EXPECT_OK(handle.set("lr", is_last() ? 0.5 : 0.25));
  EXPECT_THAT(plain_step(),
              differs("lr of group 'all' is 0.5, but on rank 0 lr of group 'all' is 0.25"));
  EXPECT_OK(handle.set("lr", whole.get("lr")));

  EXPECT_OK(handle.set("clip_norm", is_last() ? 2 : 0));
  EXPECT_THAT(plain_step(), differs("clip_norm is 2"));
  EXPECT_OK(handle.set("clip_norm", 0));

  const opt_segment segment{.curve = "linear", .steps = is_last() ? 9U : 8U, .from = 1};
  EXPECT_OK(call(opt_set_schedule, handle.raw(), nullptr, "lr", &segment, 1, sizeof segment, 0));
  EXPECT_THAT(plain_step(), differs("steps in the schedule of lr"));
  EXPECT_OK(call(opt_set_schedule, handle.raw(), nullptr, "lr", nullptr, 0, sizeof segment, 0));

  EXPECT_OK(call(opt_set_step, handle.raw(), is_last() ? 7 : 1));
  EXPECT_THAT(plain_step(), differs("the step count is 7"));
  EXPECT_OK(call(opt_set_step, handle.raw(), 1));

  EXPECT_THAT(is_last() ? accumulate(handle, buffers_of(params, grads), 1) : plain_step(),
              differs("the call is accumulate, but on rank 0 the call is step"));

  if (is_last()) {
    EXPECT_OK(call(opt_reset_tensor, handle.raw(), 1));
  }
  EXPECT_THAT(plain_step(), differs("step of tensor 't1' is 0"));
  for (Handle *each : {&handle, &whole}) EXPECT_OK(call(opt_reset_tensor, each->raw(), 1));
  EXPECT_OK(handle.set("threads", 1 + rank()));
}

Outcome build_where_last(const std::function<void(Model &)> &change) {
  Model model = mixed_sizes("adam");
  if (is_last()) change(model);
  return try_build(model, on(MPI_COMM_WORLD));
}

TEST(Creation, NamesWhatDiffersBetweenRanks) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const std::vector<std::pair<std::function<void(Model &)>, const char *>> cases{
      {[](Model &m) { m.groups[0].tensors.pop_back(); }, "the number of tensors is 7"},
      {[](Model &m) { m.groups[0].rule = "lion"; }, "the rule of group 'all' is lion"},
      {[](Model &m) { m.groups[0].tensors[2].name = "x"; }, "a tensor's name is x"},
      {[](Model &m) { m.groups[0].tensors[0].shape = {101, 131}; },
       "an extent of tensor 't0' is 101"},
      {[](Model &m) { m.groups[0].tensors[1].grad_type = OPT_F16; },
       "grad_type of tensor 't1' is f16"},
      {[](Model &m) { m.groups[0].options = {{"state_bits", 8}}; },
       "state_bits of group 'all' is 8"},
      {[](Model &m) { m.options = {{"seed", 3}}; }, "seed is 3"}};
  for (const auto &[change, text] : cases)
    EXPECT_THAT(build_where_last(change), fails(OPT_ERR_MISMATCH, from_last() + text));
}

TEST(Creation, FailsEverywhereIfItFailsAnywhere) {
  EXPECT_THAT(build_where_last([](Model &m) { m.options = {{"clip_nrom", 1}}; }),
              fails(OPT_ERR_NAME, from_last()));
  const Build loses_builder = [](const opt_builder *builder, auto... rest) {
    return opt_mpi_build(is_last() ? nullptr : builder, MPI_COMM_WORLD, rest...);
  };
  EXPECT_THAT(try_build(one_tensor("sgd", 3), loses_builder),
              fails(OPT_ERR_ARGUMENT, from_last() + "builder is NULL"));
}

TEST(Creation, RefusesARuleWithAHistory) {
  EXPECT_THAT(try_build(one_tensor("lbfgs", 3), on(MPI_COMM_WORLD)),
              fails(OPT_ERR_UNSUPPORTED, "cannot be sharded"));
}

TEST(Creation, RefusesSparseRowsAndANullCommunicator) {
  Model model = one_tensor("sgd", 3);
  EXPECT_THAT(try_build(model, on(MPI_COMM_NULL)), fails(OPT_ERR_ARGUMENT, "MPI_COMM_NULL"));
  model.groups[0].tensors[0].max_sparse_rows = 2;
  EXPECT_THAT(try_build(model, on(MPI_COMM_WORLD)),
              fails(OPT_ERR_UNSUPPORTED, "sparse rows cannot be sharded"));
}

}  // namespace
}  // namespace optstep::test
