// The library against the float64 references.
#include "rules/reference/reference.hpp"

#include <set>

#include "rules/per_rule.hpp"
#include "rules/scenario.hpp"

namespace optstep::test {
namespace {

using Shapes = std::vector<std::vector<size_t>>;

class MatchesReference : public PerRule {
 protected:
  static const Reference &reference() { return reference_for(rule()); }

  // Leaves out the shapes that the rule does not take.
  static Scenario scenario(const Options &options, Shapes shapes = {{5, 7}, {19, 3}, {37}},
                           opt_layout layout = OPT_ROW_MAJOR) {
    Scenario result{rule(), options};
    Settings settings(reference().defaults);
    settings.set(options);
    shapes.insert(shapes.end(), reference().more_shapes.begin(), reference().more_shapes.end());
    for (const std::vector<size_t> &shape : shapes) {
      const Tensor tensor{
          .name = std::to_string(result.tensors.size()), .shape = shape, .layout = layout};
      if (reference().takes(settings, tensor)) result.tensors.push_back(tensor);
    }
    return result;
  }

  static void check(Scenario run) {
    for (const opt_type type : {OPT_F32, OPT_F64}) {
      for (Tensor &tensor : run.tensors) tensor.param_type = tensor.grad_type = type;
      expect_matches_reference(run);
    }
  }

  static Options with_context(const Move &move) {
    Options options = move.context;
    options.push_back(move.option);
    return options;
  }
};

TEST(References, AreOfListedRules) {
  std::vector<std::string> names;
  for (const Reference &reference : references()) names.push_back(reference.rule);
  EXPECT_THAT(names, testing::UnorderedElementsAreArray(stochastic_rules()));
}

TEST_P(MatchesReference, InItsOptionsAndDefaults) {
  // These say how a tensor is kept, and are no part of a rule's formula.
  const std::set<std::string> engine_options = {"frozen", "state_bits", "master_weights"};
  std::map<std::string, double> listed;
  for (const opt_option_info &option : group_options(rule())) {
    if (!engine_options.contains(option.name)) listed[option.name] = option.default_value;
  }
  std::map<std::string, double> expected;
  for (const auto &[name, value] : reference().defaults) expected[name] = value;
  EXPECT_EQ(listed, expected);

  for (const Move &move : reference().moves) listed.erase(move.option.name);
  EXPECT_THAT(listed, testing::IsEmpty()) << "no test moves these options off their defaults";
}

TEST_P(MatchesReference, AtDefaults) { check(scenario({})); }

TEST_P(MatchesReference, WithEachOptionMoved) {
  for (const Move &move : reference().moves) {
    SCOPED_TRACE(move.option.name);
    check(scenario(with_context(move)));
  }
}

// Also shows that the test above exercises each option.
TEST_P(MatchesReference, AndIgnoresNoOption) {
  on_each_isa([] {
    for (const Move &move : reference().moves) {
      EXPECT_TRUE(run_library(scenario(move.context)) != run_library(scenario(with_context(move))))
          << move.option.name << " changes nothing";
    }
  });
}

TEST_P(MatchesReference, WhileScheduledOptionsChange) {
  Scenario run = scenario(reference().all_moves());
  for (const opt_option_info &option : group_options(rule())) {
    if ((option.flags & OPT_OPTION_SCHEDULABLE) != 0) run.varied.emplace_back(option.name);
  }
  EXPECT_EQ(std::count(run.varied.begin(), run.varied.end(), "lr"), rule() == "rprop" ? 0 : 1);
  check(run);
}

TEST_P(MatchesReference, WithEachOptionSetLater) {
  for (const opt_option_info &option : group_options(rule())) {
    if ((option.flags & OPT_OPTION_CREATION_ONLY) != 0) continue;
    for (const Move &move : reference().moves) {
      if (std::string_view(move.option.name) != option.name) continue;
      SCOPED_TRACE(option.name);
      Scenario run = scenario(with_context(move));
      run.halfway = {{option.name, option.default_value}};
      check(run);
    }
  }
}

TEST_P(MatchesReference, AfterStepsWithNoLearningRate) {
  Scenario run = scenario(reference().all_moves());
  for (opt_option &option : run.options) {
    if (std::string_view(option.name) != "lr") continue;
    if (rule() != "rprop") run.halfway = {option};
    option.value = 0;
  }
  check(run);
}

TEST_P(MatchesReference, AtEveryRankAndLayout) {
  const Shapes shapes = {{},       {1},     {70},      {1, 1},     {1, 33},      {33, 1},
                         {16, 16}, {9, 20}, {3, 5, 7}, {17, 2, 1}, {2, 3, 4, 5}, {6, 4, 3, 3}};
  for (const opt_layout layout : {OPT_ROW_MAJOR, OPT_COLUMN_MAJOR}) {
    check(scenario(reference().all_moves(), shapes, layout));
  }
}

// Enough for threads, with rows both wider and narrower than the engine's chunks.
TEST_P(MatchesReference, OnLargeTensors) {
  Scenario run =
      scenario(reference().all_moves(), {{13, 8209}, {5}, {1500, 11}, {2, 3, 4099}, {9001}});
  run.steps = 3;
  check(run);
}

// Stacks of small matrices, which straddle chunks and threads, and tall stacks of short rows.
TEST_P(MatchesReference, OnLargeConvolutions) {
  Scenario run = scenario(reference().all_moves(),
                          {{5, 1471, 3, 3}, {7, 1301, 1, 1}, {3, 97, 7, 5}, {2, 1500, 3}});
  run.steps = 2;
  check(run);
}

// Where eps decides the step, and where a trust ratio or a relative step has no norm to go by.
TEST_P(MatchesReference, AtExtremeScales) {
  for (const auto &[params, grads] : {std::pair{0.0, 1.0}, {1e-6, 1e-8}, {1e3, 1e6}}) {
    SCOPED_TRACE(testing::Message() << "parameters " << params << ", gradients " << grads);
    Scenario run = scenario({});
    run.param_scale = params;
    run.grad_scale = grads;
    check(run);
  }
}

INSTANTIATE_PER_RULE(MatchesReference);

}  // namespace
}  // namespace optstep::test
