// The edges of `cautious` and `cautious_decay`. reference_test.cpp compares each rule under them.
#include "rules/formats.hpp"
#include "rules/per_rule.hpp"

namespace optstep::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

TEST(Cautious, DividesByAShareOfAtLeastAThousandth) {
  on_each_isa([] {
    for (const auto &[size, gain] : {std::pair<size_t, float>{500, 500}, {100'000, 1000}}) {
      Handle handle("lion", size, {{"lr", 1}, {"weight_decay", 0}, {"cautious", 1}});
      std::vector<float> params(size);
      std::vector<float> grads(size);
      grads.back() = 1e-30F;  // whose product with its average underflows
      ASSERT_OK(handle.step(params, grads));
      EXPECT_EQ(params.back(), -gain);
      EXPECT_EQ(params.front(), 0);
    }
  });
}

TEST(CautiousDecay, ActsUnlessTheStepTakesAWeightOutwards) {
  on_each_isa([] {
    Handle handle("lion", 4, {{"lr", 0.5}, {"weight_decay", 0.5}, {"cautious_decay", 1}});
    std::vector<float> params = {4, 4, -4, 4};
    ASSERT_OK(handle.step(params, {1, -1, 1, 0}));
    EXPECT_THAT(params, ElementsAre(FloatEq(2.5), FloatEq(4.5), FloatEq(-4.5), FloatEq(3)));
  });
}

TEST(CautiousOptions, AreRefusedWhereTheyMeanNothing) {
  for (const char *rule : {"sgd", "rmsprop"}) {
    EXPECT_THAT(try_create(rule, 1, {{"cautious", 1}}), fails(OPT_ERR_VALUE, "momentum"));
  }
  EXPECT_THAT(try_create("adagrad", 1, {{"cautious", 1}}), fails(OPT_ERR_NAME, "cautious"));
  EXPECT_THAT(try_create("sgd", 1, {{"cautious_decay", 1}}), fails(OPT_ERR_NAME, "cautious_decay"));
  EXPECT_THAT(try_create("adam", 1, {{"cautious_decay", 1}}), fails(OPT_ERR_VALUE, "decoupled"));
  EXPECT_THAT(Handle("adamw", 1, {{"cautious_decay", 1}}).set("decoupled_weight_decay", 0),
              fails(OPT_ERR_VALUE, "cautious_decay"));

  Model sparse = Format{OPT_F32, OPT_F32}.model("adam", {{"cautious", 1}}, {{4, 2}});
  sparse.groups[0].tensors[0].max_sparse_rows = 2;
  EXPECT_THAT(try_build(sparse), fails(OPT_ERR_UNSUPPORTED, "cautious"));
}

}  // namespace
}  // namespace optstep::test
