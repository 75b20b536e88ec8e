// What is particular to the rules for whole matrices: how they read a tensor, and gradients that
// have little rank or an extreme size.
#include <cmath>
#include <map>

#include "rules/per_rule.hpp"
#include "rules/scenario.hpp"
#include "support/dense.hpp"

namespace optstep::test {
namespace {

using testing::Each;
using Shape = std::vector<size_t>;
using Values = std::vector<double>;

// The parameters after some steps from 0. gradient(step) has the elements of all tensors in turn.
template <class Gradient>
Values train(const Group &group, int steps, const Gradient &gradient, double threads = 2) {
  Handle handle(Model{{group}, {{"threads", threads}}});
  const opt_type type = group.tensors.at(0).param_type;
  Array params(type, gradient(0).size(), 0);
  for (int step = 0; step < steps; ++step) {
    handle.step(params, Array(type, gradient(step))).or_throw();
  }
  return params.values();
}

auto noise(size_t size) {
  return [size](int step) { return random_doubles(size, step); };
}

class MatrixRule : public PerRule {
 protected:
  static Group group(Options options, const std::vector<Tensor> &tensors) {
    if (rule() == "soap") options.push_back({"precondition_frequency", 2});
    return {"all", rule(), options, tensors};
  }

  static Outcome build(const Options &options, const Shape &shape, opt_layout layout) {
    return try_build({{group(options, {{.name = "w", .shape = shape, .layout = layout}})}});
  }
};

TEST_P(MatrixRule, RefusesAShapeThatItWouldHaveToGuessAt) {
  EXPECT_THAT(build({}, {4, 16, 16}, OPT_ROW_MAJOR),
              fails(OPT_ERR_UNSUPPORTED, "0, which is 1.0's reading"));
  EXPECT_THAT(build({}, {3, 3, 8, 64}, OPT_COLUMN_MAJOR),
              fails(OPT_ERR_UNSUPPORTED, "stack_dims 0 is 1.0's reading"));
  EXPECT_OK(build({}, {64, 8, 3, 3}, OPT_ROW_MAJOR));
  EXPECT_OK(build({{"stack_dims", 0}}, {4, 16, 16}, OPT_ROW_MAJOR));
  EXPECT_OK(build({{"outputs_last", 1}}, {3, 3, 8, 64}, OPT_COLUMN_MAJOR));
  if (needs_matrices(rule())) {
    EXPECT_THAT(build({{"stack_dims", 1}}, {4, 16}, OPT_ROW_MAJOR),
                fails(OPT_ERR_UNSUPPORTED, "stack_dims 1 leaves no matrix"));
  }
}

// From stacks that one thread takes whole to those whose matrices go to different threads.
TEST_P(MatrixRule, AStackIsItsMatricesApart) {
  for (const Shape &shape : {Shape{4, 16, 16}, {3, 5, 7}, {9, 70, 45}, {700, 33, 91}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    std::vector<Tensor> apart;
    while (apart.size() < shape[0]) {
      apart.push_back({std::to_string(apart.size()), {shape[1], shape[2]}});
    }
    const Tensor stack{"stack", shape};
    const auto gradient = noise(stack.size());
    const Values expected = train(group({}, apart), 3, gradient);
    for (const double threads : {1, 3}) {
      EXPECT_TRUE(
          same_bits(train(group({{"stack_dims", 1}}, {stack}), 3, gradient, threads), expected));
    }
  }
}

TEST_P(MatrixRule, FluxsKernelIsTorchsInAnotherOrder) {
  const Tensor flux{.name = "w", .shape = {3, 3, 8, 64}, .layout = OPT_COLUMN_MAJOR};
  const auto gradient = noise(flux.size());
  EXPECT_TRUE(same_bits(train(group({{"outputs_last", 1}}, {flux}), 4, gradient),
                        train(group({}, {{"w", {64, 8, 3, 3}}}), 4, gradient)));
}

// Several panels, groups of reflections and threads, with both sides of a SOAP matrix in use.
TEST_P(MatrixRule, MatchesItsReferenceOnStacksOfLargerMatrices) {
  for (const opt_layout layout : {OPT_ROW_MAJOR, OPT_COLUMN_MAJOR}) {
    const Shape shape = layout == OPT_ROW_MAJOR ? Shape{2, 41, 40} : Shape{41, 40, 2};
    const Group stack = group({{"stack_dims", 1}}, {{"w", shape, OPT_F64, OPT_F64, layout}});
    Scenario run{rule(), stack.options, stack.tensors, 6};
    run.options.push_back({"eps", 0.01});  // or Adam's first step is the sign of a rounding error
    expect_matches_reference(run);
  }
}

TEST_P(MatrixRule, DegenerateGradientsGiveStepsOfTheUsualSize) {
  for (const Shape &shape : {Shape{40, 40}, {33, 90}, {90, 33}, {1, 50}, {50, 1}}) {
    const size_t rows = shape[0];
    const size_t columns = shape[1];
    const Dense<> full = random_matrix(rows, columns, 1);
    const Dense<> rank_one = random_matrix(rows, 1, 2) * random_matrix(1, columns, 3);
    const std::map<std::string, Dense<>> gradients{
        {"rank one", rank_one},
        {"constant", tabulate(rows, columns, [](size_t, size_t) { return 1; })},
        {"one element", tabulate(rows, columns, [](size_t i, size_t j) { return i + j == 0; })},
        {"small", 1e-5 * full},
        {"huge", 1.8e19 * full},
        {"huge, of rank one", 1.8e19 * rank_one}};
    const Group matrix = group({{"lr", 1}, {"weight_decay", 0}}, {{"w", shape}});
    const auto distance_on = [&](const Dense<> &g) {
      const Dense<> moved{rows, columns, train(matrix, 5, [&](int) { return g.values; })};
      double descent = 0;
      for (size_t i = 0; i < g.values.size(); ++i) descent -= g.values[i] * moved.values[i];
      return std::pair{norm(moved), descent};
    };
    on_each_isa([&] {
      for (const auto &[name, g] : gradients) {
        SCOPED_TRACE(name + testing::PrintToString(shape));
        const auto [distance, descent] = distance_on(g);
        // Muon's singular values stay below 1.3, and SOAP's elements in its bases below 10.
        const double longest_step =
            rule() == "soap" ? 10 * std::sqrt(rows * columns) : 1.3 * std::sqrt(rows);
        EXPECT_GT(distance, 2);
        EXPECT_LT(distance, 5 * longest_step);
        EXPECT_GT(descent, 0);
      }
      EXPECT_EQ(distance_on(0 * full).first, 0);
      EXPECT_LT(distance_on(1e-30 * full).first, 1e-12);  // far below eps
    });
  }
}

// The check for Inf refuses a gradient whose square overflows, unless it is turned off.
TEST_P(MatrixRule, TheLargestGradientsGiveTheStepOfOrdinaryOnes) {
  const auto distance = [](double scale) {
    Handle handle(
        Model{{group({{"lr", 1}, {"weight_decay", 0}}, {{"w", {20, 20}}})}, {{"check_finite", 0}}});
    Array params(OPT_F32, 400, 0);
    for (int step = 0; step < 4; ++step) {
      handle.step(params, Array(OPT_F32, random_doubles(400, step, -scale, scale))).or_throw();
    }
    return norm(Dense<>{20, 20, params.values()});
  };
  EXPECT_NEAR(distance(3e38) / distance(1), 1, 0.05);
}

TEST_P(MatrixRule, NanThatIsNotCheckedForEndsTheStep) {
  Handle handle(Model{{group({}, {{"w", {20, 30}}})}, {{"check_finite", 0}}});
  Array params(OPT_F32, 600, 0);
  for (int step = 0; step < 3; ++step) EXPECT_OK(handle.step(params, Array(OPT_F32, 600, NAN)));
  EXPECT_THAT(params.values(), Each(testing::IsNan()));
}

INSTANTIATE_TEST_SUITE_P(, MatrixRule, testing::Values("muon", "normuon", "soap"),
                         [](const auto &test) { return test.param; });

TEST(Soap, TheFirstCallMovesNothing) {
  EXPECT_THAT(train({"all", "soap", {}, {{"w", {5, 7}}, {"b", {5}}}}, 1, noise(40)), Each(0));
}

TEST(Soap, BasesStayOrthonormalWhateverTheRank) {
  Handle handle(Model{{{"all", "soap", {{"precondition_frequency", 1}}, {{"w", {70, 9}}}}}});
  Array params(OPT_F32, 630, 0);
  const Values rank_one = (random_matrix(70, 1, 1) * random_matrix(1, 9, 2)).values;
  for (const Values &g : {Values(630), Values(630), rank_one, rank_one, random_doubles(630, 3)}) {
    ASSERT_OK(handle.step(params, Array(OPT_F32, g)));
    for (const auto &[name, n] : {std::pair{"left_basis", 70U}, {"right_basis", 9U}}) {
      const Dense<> q{n, n, handle.state().at(name)};
      EXPECT_LT(distance(q * transposed(q), identity(n)), 1e-5) << name;
    }
  }
}

// The bases go on turning after the gradient stops.
TEST(Soap, MomentumThatMeetsNoSecondMomentTakesABoundedStep) {
  Handle handle(Model{{{"all", "soap", {{"lr", 1}, {"weight_decay", 0}}, {{"w", {40, 33}}}}}});
  for (int step = 0; step < 35; ++step) {
    const Dense<> full = random_matrix(40, 33, step);
    const Dense<> g = tabulate(
        40, 33, [&](size_t i, size_t j) { return step < 3 && i % 2 == 0 ? 1e16 * full(i, j) : 0; });
    Array params(OPT_F32, g.values.size(), 0);
    ASSERT_OK(handle.step(params, Array(OPT_F32, g.values)));
    EXPECT_LT(norm(Dense<>{40, 33, params.values()}), 10 * std::sqrt(40 * 33)) << step;
  }
}

// Coefficients near the edge of divergence, on matrices of one large singular value and of many.
TEST(Muon, AnIterationThatIsAcceptedStaysFinite) {
  int accepted = 0;
  int refused = 0;
  for (int i = 0; i < 60; ++i) {
    const Options options{{"ns_a", 3.4445 + i * 0.002}, {"ns_steps", 40}, {"momentum", 0}};
    Handle handle(Model{{{"all", "muon", options, {{"w", {40, 90}}}}}});
    Array params(OPT_F32, 3600, 0);
    for (const double rest : {0.0, 0.03, 1.0}) {
      const Dense<> u = random_matrix(40, 90, i);
      const Dense<> g =
          tabulate(40, 90, [&](size_t r, size_t c) { return u(r, 0) * u(0, c) + rest * u(r, c); });
      const Outcome outcome = handle.step(params, Array(OPT_F32, g.values));
      ++(outcome.status == OPT_OK ? accepted : refused);
      EXPECT_LT(norm(Dense<>{40, 90, params.values()}), 1) << i;
    }
  }
  EXPECT_GT(accepted, 30);
  EXPECT_GT(refused, 30);
}

TEST(Muon, PolarExpressRefusesOtherCoefficients) {
  Handle handle(Model{{{"all", "normuon", {{"polar_express", 1}}, {{"w", {2, 2}}}}}});
  EXPECT_THAT(handle.set("ns_c", 2), fails(OPT_ERR_VALUE, "polar_express"));
}

TEST(Soap, StateThatCannotFitIsRefusedAtCreation) {
  const Group huge{
      "all", "soap", {{"max_precond_dim", 1 << 20}, {"stack_dims", 1}}, {{"w", {300, 1 << 20, 2}}}};
  EXPECT_THAT(try_build({{huge}}), fails(OPT_ERR_MEMORY, "too large"));
}

TEST(MatrixRules, AMatrixWithoutElementsIsLeftAlone) {
  for (const char *rule : {"muon", "normuon", "soap"}) {
    const Values moved = train({"all", rule, {}, {{"none", {0, 4}}, {"w", {3, 3}}}}, 2, noise(9));
    EXPECT_TRUE(same_bits(moved, train({"all", rule, {}, {{"w", {3, 3}}}}, 2, noise(9)))) << rule;
  }
}

}  // namespace
}  // namespace optstep::test
