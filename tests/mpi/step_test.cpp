// A sharded step is one process's step on the combined batch.
#include <cmath>

#include "api/lent.hpp"
#include "mpi/world.hpp"
#include "support/listing.hpp"

namespace optstep::test {
namespace {

std::vector<double> unequal_weights() {
  const std::vector<double> weights{5, 3, 2, 7};
  return {weights.begin(), weights.begin() + ranks()};
}

// A sharded run beside one process's, which takes its gradients in the type of the arithmetic.
struct Pair {
  static Model widened(Model model) {
    for (Group &group : model.groups) {
      for (Tensor &tensor : group.tensors)
        tensor.grad_type = tensor.param_type == OPT_F64 ? OPT_F64 : OPT_F32;
    }
    return model;
  }

  explicit Pair(Model described, const Build &build = in_pieces())
      : model(std::move(described)), sharded(model, build), whole(widened(model)) {}

  void step_both(int number, const std::vector<double> &weights) {
    const Arrays grads = grads_of(model, number);
    EXPECT_OK(step(sharded, buffers_of(params, grads), weights[rank()]));
    EXPECT_OK(whole.step(buffers_of(expected, mean_grads(model, number, weights))));
    EXPECT_TRUE(same_bits(flat(grads), flat(grads_of(model, number))));
  }

  // The mean of equal gradients is exact.
  void step_both_alike(int number) {
    EXPECT_OK(step(sharded, buffers_of(params, grads_of(model, number, 0)), 1 + rank()));
    EXPECT_OK(whole.step(buffers_of(expected, mean_grads(model, number, {1}))));
  }

  void expect_near(double tolerance = 1e-6) const {
    EXPECT_TRUE(all_near(flat(params), flat(expected), tolerance));
    EXPECT_TRUE(same_bits(flat(params), of_rank_0(flat(params))));
    EXPECT_EQ(sharded.get("step"), whole.get("step"));
    EXPECT_NEAR(sharded.get("grad_norm"), whole.get("grad_norm"), 1e-6 * whole.get("grad_norm"));
  }

  void expect_same_bits() const {
    EXPECT_TRUE(same_bits(flat(params), flat(expected)));
    EXPECT_TRUE(holds_share_of(sharded, whole, model));
  }

  Model model;
  Handle sharded;
  Handle whole;
  Arrays params = params_of(model);
  Arrays expected = params;
};

TEST(Step, TheCallerMayKeepItsShareOfTheState) {
  const Model model = mixed_sizes("prodigy", {{"state_bits", 8}}, {{"ema_decay", 0.5}});
  Handle owning(model, in_pieces());
  Handle external(with_external_state(model), in_pieces());
  Arrays expected = params_of(model);
  Arrays params = expected;
  StateArrays group(external.raw(), 0, OPT_OF_GROUP);
  std::vector<StateArrays> states;
  for (size_t i = 0; i < params.size(); ++i) states.emplace_back(external.raw(), i, OPT_OF_TENSOR);
  for (int number = 0; number < 3; ++number) {
    const Arrays grads = grads_of(model, number);
    std::vector<opt_buffers> entries = buffers_of(params, grads);
    for (size_t i = 0; i < entries.size(); ++i) {
      lend(states[i], group, entries[i]);
      if (number == 0)
        call(opt_init_state, external.raw(), i, &entries[i], kBuffersSize).or_throw();
    }
    EXPECT_OK(step(external, entries));
    EXPECT_OK(step(owning, buffers_of(expected, grads)));
    if (is_last()) entries[0].state_count = 0;
    EXPECT_THAT(step(external, entries), fails(OPT_ERR_ARGUMENT, from_last()));
  }
  EXPECT_TRUE(same_bits(flat(params), flat(expected)));
  EXPECT_THAT(call(opt_add_group, owning.raw(), "more", "sgd", nullptr, 0),
              fails(OPT_ERR_UNSUPPORTED, "sharded"));
}

TEST(Step, EveryRuleMatchesOneProcessOnTheCombinedBatch) {
  for (const std::string &rule : stochastic_rules()) {
    SCOPED_TRACE(rule);
    // A larger eps keeps a mean that is nearly 0 from magnifying its own rounding.
    Options options = continuous_options(rule);
    if (has_option(rule, "eps")) options.push_back({"eps", 1e-3});
    Pair pair(mixed_sizes(rule, options, {{"clip_norm", 20}}));
    for (int number = 0; number < 3; ++number) pair.step_both(number, unequal_weights());
    pair.expect_near();
    EXPECT_FALSE(same_bits(flat(pair.params), flat(params_of(pair.model))));
  }
}

TEST(Step, EveryRuleKeepsItsBitsWhereTheMeanIsExact) {
  for (const std::string &rule : stochastic_rules()) {
    if (rule == "prodigy" && ranks() > 1) continue;  // it adds its sums in another order
    SCOPED_TRACE(rule);
    Pair pair(mixed_sizes(rule, {}, {{"ema_decay", 0.9}, {"threads", 1}}));
    for (int number = 0; number < 2; ++number) pair.step_both_alike(number);
    pair.expect_same_bits();
  }
}

TEST(Step, ProdigyEstimatesFromItsWholeGroup) {
  Pair pair(mixed_sizes("prodigy", {{"d0", 1e-3}}));
  for (int number = 0; number < 8; ++number) pair.step_both_alike(0);
  const double d = pair.whole.state().at("d")[0];
  EXPECT_GT(d, 2e-3);
  EXPECT_NEAR(pair.sharded.state().at("d")[0], d, 1e-9 * d);
  pair.expect_near();
}

TEST(Step, StochasticRoundingDoesNotDependOnTheRanks) {
  for (const opt_type type : {OPT_BF16, OPT_F16}) {
    for (const Options &options :
         {Options{{"state_bits", 8}}, {{"state_bits", 16}}, {{"master_weights", 1}}}) {
      Pair pair(mixed_sizes("adamw", options, {{"seed", 7}}, type, type));
      for (int number = 0; number < 3; ++number) pair.step_both_alike(number);
      pair.expect_same_bits();
    }
  }
}

TEST(Step, NarrowGradientsAreAveragedInFloat) {
  for (const opt_type type : {OPT_BF16, OPT_F16}) {
    Pair pair(mixed_sizes("sgd", {{"lr", 1}}, {}, OPT_F32, type));
    pair.step_both(0, unequal_weights());
    pair.expect_near();
  }
}

TEST(Step, DoublesAreAveragedInDouble) {
  Pair pair(mixed_sizes("sgd", {{"lr", 1}}, {}, OPT_F64, OPT_F64));
  pair.step_both(0, unequal_weights());
  pair.expect_near(1e-15);
}

TEST(Step, PacksTensorsOfEveryTypeTogether) {
  Group group{"all", "adam"};
  for (size_t i = 0; i < 150; ++i) {
    const auto type = static_cast<opt_type>(i % 4);
    group.tensors.push_back({"t" + std::to_string(i), {1 + i * 3}, type, type});
  }
  Pair pair({{group}});
  pair.step_both_alike(0);
  pair.expect_same_bits();
}

TEST(Step, HasTheSameBitsForAnyPiecesAndThreads) {
  const auto run = [](const Build &build, double threads) {
    Pair pair(one_tensor("adamw", 300'007, {{"threads", threads}, {"clip_norm", 1}}), build);
    pair.step_both(0, unequal_weights());
    return flat(pair.params);
  };
  EXPECT_TRUE(same_bits(run(on(MPI_COMM_WORLD), 2), run(in_pieces(4099), 1)));
}

TEST(Step, TakesOneFlatBuffer) {
  Pair pair(mixed_sizes("lamb"));
  Array params(OPT_F32, flat(pair.params));
  const Array grads(OPT_F32, flat(grads_of(pair.model, 0)));
  EXPECT_OK(step(pair.sharded, {buffers(params, grads)}));
  EXPECT_OK(call(opt_reset, pair.sharded.raw()));
  pair.step_both(0, std::vector<double>(ranks(), 1));
  EXPECT_TRUE(same_bits(params.values(), flat(pair.params)));
}

TEST(Step, IgnoresTheGradientOfARankWithNoExamples) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  std::vector<double> weights = unequal_weights();
  weights[0] = 0;
  Pair pair(mixed_sizes("sgd", {{"lr", 1}}));
  Arrays grads = grads_of(pair.model, 0);
  if (rank() == 0) grads[0] = Array(OPT_F32, grads[0].size(), NAN);
  EXPECT_OK(step(pair.sharded, buffers_of(pair.params, grads), weights[rank()]));
  EXPECT_OK(pair.whole.step(buffers_of(pair.expected, mean_grads(pair.model, 0, weights))));
  pair.expect_near();
}

TEST(Step, AMissingGradientIsZeroUnlessEveryRankLacksIt) {
  Pair pair(mixed_sizes("sgd", {{"lr", 1}, {"weight_decay", 0.1}}));
  const Arrays grads = grads_of(pair.model, 0, 0);
  Arrays mean = grads;
  std::vector<opt_buffers> given = buffers_of(pair.params, grads);
  std::vector<opt_buffers> combined = buffers_of(pair.expected, mean);
  for (const size_t only_last : {0, 1}) {
    if (!is_last()) given[only_last].grads = nullptr;
    for (size_t i = 0; i < mean[only_last].size(); ++i)
      mean[only_last].set(i, grads[only_last][i] / ranks());
  }
  for (const size_t none : {3, 5}) given[none].grads = combined[none].grads = nullptr;
  EXPECT_OK(step(pair.sharded, given));
  EXPECT_OK(pair.whole.step(combined));
  pair.expect_near();
  EXPECT_EQ(pair.sharded.state(0).at("step")[0], 1);
  EXPECT_EQ(pair.sharded.state(5).at("step")[0], 0);
}

TEST(Step, FollowsSchedulesAndFrozenGroups) {
  Pair pair({{{"body", "adamw", {}, {{"w", {10'001}}}},
              {"head", "adafactor", {{"frozen", 1}}, {{"h", {9, 11}}}}}});
  const opt_segment decay{.curve = "linear", .steps = 4, .from = 1};
  for (Handle *handle : {&pair.sharded, &pair.whole}) {
    EXPECT_OK(call(opt_set_schedule, handle->raw(), nullptr, "lr", &decay, 1, sizeof decay, 0));
  }
  const Arrays grads = grads_of(pair.model, 0, 0);
  EXPECT_OK(step(pair.sharded, {buffers(pair.params[0], grads[0]), {}}));
  EXPECT_OK(pair.whole.step(buffers_of(pair.expected, grads)));
  for (Handle *handle : {&pair.sharded, &pair.whole}) EXPECT_OK(handle->set("frozen", 0));
  pair.step_both_alike(1);
  pair.expect_same_bits();
}

TEST(Step, AccumulatesUnevenMicroBatches) {
  Model model = mixed_sizes("sgd", {{"lr", 1}}, {{"accumulate", 1}});
  Pair pair(model);
  std::vector<double> weights = unequal_weights();
  weights.insert(weights.end(), ranks(), 1);
  for (const int piece : {rank(), ranks() + rank()}) {
    EXPECT_OK(accumulate(pair.sharded, buffers_of(pair.params, grads_of(model, 0, piece)),
                         weights[piece]));
  }
  EXPECT_THAT(step(pair.sharded, buffers_of(pair.params, grads_of(model, 0)), 0),
              fails(OPT_ERR_SEQUENCE, "must be NULL"));
  EXPECT_THAT(step(pair.sharded, buffers_of(pair.params, {}), 1),
              fails(OPT_ERR_SEQUENCE, "weight must be 0"));
  EXPECT_OK(step(pair.sharded, buffers_of(pair.params, {}), 0));
  EXPECT_OK(pair.whole.step(buffers_of(pair.expected, mean_grads(model, 0, weights))));
  pair.expect_near();
}

TEST(Step, OneRanksOverflowSkipsTheStepAndLowersTheScaleOnAll) {
  Pair pair(mixed_sizes("adam", {}, {{"dynamic_loss_scale", 1}, {"loss_scale", 8}}));
  Arrays grads = grads_of(pair.model, 0);
  if (is_last()) grads[0].set(1, INFINITY);
  EXPECT_OK(step(pair.sharded, buffers_of(pair.params, grads)));
  EXPECT_EQ(pair.sharded.get("skipped"), 1);
  EXPECT_EQ(pair.sharded.get("loss_scale"), 4);
  EXPECT_OK(pair.whole.set("loss_scale", 4));
  pair.step_both_alike(1);
  pair.expect_same_bits();
}

TEST(Eval, GivesEveryRankAllTheWeights) {
  for (const Model &model :
       {mixed_sizes("schedule_free_adamw"), mixed_sizes("lamb", {}, {{"swa", 1}})}) {
    Pair pair(model);
    for (int number = 0; number < 3; ++number) pair.step_both_alike(number);
    Array all(OPT_F32, flat(pair.params));
    const Array expected = pair.whole.eval(all);
    EXPECT_FALSE(same_bits(all, expected));
    EXPECT_OK(call(opt_mpi_eval, pair.sharded.raw(), OPT_ALL_TENSORS, all.data(), all.data(),
                   OPT_F32, all.size()));
    EXPECT_TRUE(same_bits(all, expected));

    Array one(OPT_F32, pair.params[5].size(), 0);
    EXPECT_OK(call(opt_mpi_eval, pair.sharded.raw(), 5, pair.params[5].data(), one.data(), OPT_F32,
                   one.size()));
    EXPECT_TRUE(same_bits(one, pair.whole.eval(pair.params[5], 5)));
  }
}

}  // namespace
}  // namespace optstep::test
