// Listing, setting and reading options, and the messages for getting them wrong.
#include <cfloat>
#include <cmath>
#include <set>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

using testing::AllOf;

bool has_flag(const opt_option_info &option, uint32_t flag) { return (option.flags & flag) != 0; }

// Calls `visit` with each option of each rule, and with each of the handle's beside `sgd`.
template <class Visit>
void for_each_option(Visit visit) {
  const auto visit_all = [&](const std::string &rule, const std::vector<opt_option_info> &list) {
    for (const opt_option_info &option : list) {
      if (std::string_view(option.name) == "loss") continue;  // an input of one step, of any value
      SCOPED_TRACE(rule + " " + option.name);
      visit(rule, option);
    }
  };
  for (const std::string &rule : all_rules()) visit_all(rule, group_options(rule));
  visit_all("sgd", handle_options());
}

// The rule on one matrix, with one option, of the group or the handle, at `value`.
Model with_option(const std::string &rule, const char *name, double value) {
  Model model{{{"all", rule, {}, {{"matrix", {4, 4}}}}}};
  (has_option(rule, name) ? model.groups[0].options : model.options).push_back({name, value});
  return model;
}

TEST(Listing, EndsWithNull) {
  EXPECT_EQ(opt_rule_at(SIZE_MAX), nullptr);
  EXPECT_EQ(opt_option_at("adam", SIZE_MAX), nullptr);
  EXPECT_EQ(opt_option_at(nullptr, SIZE_MAX), nullptr);
  EXPECT_EQ(opt_option_at("adma", 0), nullptr);
}

TEST(Listing, NamesAreUniqueAndStatic) {
  std::set<std::string> rules;
  for (size_t i = 0; const opt_rule_info *rule = opt_rule_at(i); ++i) {
    EXPECT_TRUE(rules.insert(rule->name).second) << rule->name;
    EXPECT_STRNE(rule->help, "");
    EXPECT_EQ(opt_option_at(rule->name, 0), opt_option_at(rule->name, 0));
    std::set<std::string> names;
    for (const auto &list : {group_options(rule->name), handle_options()}) {
      for (const opt_option_info &option : list) {
        EXPECT_TRUE(names.insert(option.name).second) << rule->name << " " << option.name;
      }
    }
    EXPECT_THAT(names, testing::IsSupersetOf({"lr", "weight_decay", "maximize", "frozen"}));
  }
  EXPECT_THAT(rules, testing::IsSupersetOf({"sgd", "adamw", "muon"}));
}

TEST(Listing, DefaultsAreWhatANewHandleReads) {
  for_each_option([](const std::string &rule, const opt_option_info &option) {
    EXPECT_STRNE(option.help, "");
    if (has_flag(option, OPT_OPTION_READ_ONLY)) return;
    EXPECT_STRNE(option.accepted, "");
    EXPECT_THAT(option.default_value, AllOf(testing::Ge(option.min), testing::Le(option.max)));
    EXPECT_EQ(Handle(with_option(rule, "seed", 0)).get(option.name), option.default_value);
  });
}

TEST(Listing, ValuesOutsideTheRangeAreRefusedWithTheRange) {
  for_each_option([](const std::string &rule, const opt_option_info &option) {
    if (has_flag(option, OPT_OPTION_READ_ONLY)) return;
    std::vector<double> values = {std::min(std::nextafter(option.min, -kInf), option.min - DBL_MIN),
                                  std::max(std::nextafter(option.max, kInf), option.max + DBL_MIN),
                                  kNan, kInf, -kInf};
    if (has_flag(option, OPT_OPTION_INTEGER)) values.push_back(option.min + 0.5);
    Handle handle(with_option(rule, "seed", 0));
    for (const double end : {option.min, option.max}) std::erase(values, end);  // it may be Inf
    for (const double value : values) {
      EXPECT_THAT(try_build(with_option(rule, option.name, value)),
                  fails(OPT_ERR_VALUE, option.name));
      EXPECT_THAT(try_create(rule, 1, {{option.name, value}}),
                  AllOf(fails(OPT_ERR_VALUE, option.name), fails(OPT_ERR_VALUE, option.accepted)))
          << value;
      EXPECT_NE(handle.set(option.name, value).status, OPT_OK) << value;
    }
    EXPECT_EQ(handle.get(option.name), option.default_value);
  });
}

TEST(Listing, TheEndsOfTheRangeAreInIt) {
  for_each_option([](const std::string &rule, const opt_option_info &option) {
    if (has_flag(option, OPT_OPTION_READ_ONLY)) return;
    for (const double value : {option.min, option.max}) {
      // An end may still contradict another option's default.
      EXPECT_THAT(try_build(with_option(rule, option.name, value)),
                  testing::Not(fails(OPT_ERR_VALUE, std::string("be ") + option.accepted)));
    }
  });
}

TEST(Listing, FlagsSayWhatMayBeSetOrScheduled) {
  for_each_option([](const std::string &rule, const opt_option_info &option) {
    Handle handle(with_option(rule, "seed", 0));
    if (has_flag(option, OPT_OPTION_READ_ONLY)) {
      EXPECT_THAT(try_build(with_option(rule, option.name, 0)), fails(OPT_ERR_VALUE, option.name));
    }
    if (has_flag(option, OPT_OPTION_READ_ONLY | OPT_OPTION_CREATION_ONLY)) {
      const double other = option.default_value == option.max ? option.min : option.max;
      EXPECT_THAT(handle.set(option.name, other), fails(OPT_ERR_VALUE, option.name));
    } else if (!std::string(option.name).starts_with("loss_scale_")) {
      EXPECT_OK(handle.set(option.name, option.default_value));
    }
    if (option.default_value != 0) {
      EXPECT_EQ(set_schedule(handle, option.name, {{"constant", 1, 0.5}}).status == OPT_OK,
                has_flag(option, OPT_OPTION_SCHEDULABLE));
    }
  });
}

// The rules' own options are in tests/rules, beside their references.
TEST(Listing, NoOptionOfTheEngineIsIgnored) {
  // Good steps around one that a dynamic scale skips, and then one of an accumulated gradient.
  const auto result = [](const Options &options) {
    Model model = one_vector("adam", 300, {}, {}, OPT_BF16);
    for (const opt_option &option : options) {
      (has_option("adam", option.name) ? model.groups[0].options : model.options).push_back(option);
    }
    Training run(model);
    for (const double scale : {1.0, 1.0, 1e30, 1.0}) {
      run.draw(run.handle.get("step"), scale);
      static_cast<void>(run.step());
    }
    if (run.accumulate().status == OPT_OK) run.step_accumulated().or_throw();
    return run.tensor_progress(0);
  };
  const opt_option dynamic{"dynamic_loss_scale", 1};
  const std::vector<std::pair<opt_option, Options>> moves = {
      {{"frozen", 1}, {}},
      {{"state_bits", 16}, {}},
      {{"master_weights", 1}, {}},
      {{"clip_norm", 1}, {}},
      {{"clip_value", 0.5}, {}},
      {{"ema_decay", 0.9}, {}},
      {{"swa", 1}, {}},
      {{"average_start", 2}, {{"swa", 1}}},
      {{"accumulate", 1}, {}},
      {{"loss_scale", 2}, {}},
      {dynamic, {{"loss_scale", 2}}},
      {{"loss_scale_growth", 4}, {dynamic, {"loss_scale_interval", 1}}},
      {{"loss_scale_backoff", 0.25}, {dynamic}},
      {{"loss_scale_interval", 1}, {dynamic}},
      {{"loss_scale_good_steps", 1999}, {dynamic}},
      {{"seed", 1}, {}}};
  std::set<std::string> covered = {"threads", "check_finite", "loss", "external_state"};
  for (auto [option, options] : moves) {
    const State before = result(options);
    options.push_back(option);
    const State after = result(options);
    EXPECT_TRUE(after.at("eval") != before.at("eval") ||
                after.at("exp_avg") != before.at("exp_avg"))
        << option.name;
    covered.insert(option.name);
  }
  for (const opt_option_info &option : handle_options()) {
    EXPECT_TRUE(has_flag(option, OPT_OPTION_READ_ONLY) || covered.contains(option.name))
        << option.name;
  }
}

TEST(Names, AMistakeGetsTheNearestMatch) {
  const auto suggests = [](const char *typed, const char *meant) {
    return AllOf(fails(OPT_ERR_NAME, typed), fails(OPT_ERR_NAME, meant));
  };
  EXPECT_THAT(try_create("rmspropp", 1), suggests("rmspropp", "'rmsprop'"));
  EXPECT_THAT(try_create("AdamW", 1), suggests("AdamW", "'adamw'"));
  EXPECT_THAT(try_create("SGD", 1), suggests("SGD", "'sgd'"));
  EXPECT_THAT(try_create("adam", 1, {{"weight-decay", 0}}), suggests("t-d", "weight_decay"));
  EXPECT_THAT(try_create("adam", 1, {{"clipnorm", 1}}), suggests("clipnorm", "clip_norm"));
  EXPECT_THAT(try_create("adam", 1, {{"learning_rate", 1}}), suggests("learning_rate", "lr"));
  EXPECT_THAT(try_create("adam", 1, {{"epsilon", 1}}), suggests("epsilon", "'eps'"));

  Handle handle(matrices("adam"));
  double value = 0;
  size_t index = 0;
  EXPECT_THAT(handle.set("beta_2", 0.9), suggests("beta_2", "beta2"));
  EXPECT_THAT(call(opt_get, handle.raw(), "gradnorm", &value), suggests("gradnorm", "grad_norm"));
  EXPECT_THAT(handle.set("lr", 1, "lal"), suggests("lal", "all"));
  EXPECT_THAT(call(opt_find_tensor, handle.raw(), "secnod", &index), suggests("secnod", "second"));
  EXPECT_THAT(write_state(handle, 0, "exp_average", {}), suggests("exp_average", "exp_avg"));
  EXPECT_THAT(set_schedule(handle, "lr", {{"cosign", 1}}), suggests("cosign", "cosine"));
}

TEST(Names, AnOptionInTheWrongPlaceIsRefused) {
  EXPECT_THAT(try_create("sgd", 1, {{"beta1", 0.9}}), fails(OPT_ERR_NAME, "beta1"));
  EXPECT_THAT(try_build(matrices("adam", {{"lr", 1}})), fails(OPT_ERR_NAME, "group"));
  EXPECT_THAT(try_build(matrices("adam", {}, {{"clip_norm", 1}})), fails(OPT_ERR_NAME, "handle"));
  EXPECT_THAT(Handle(matrices("adam")).set("clip_norm", 1, "all"), fails(OPT_ERR_NAME, "handle"));
}

TEST(Names, MayAppearOnce) {
  EXPECT_THAT(try_create("sgd", 1, {{"lr", 1}, {"lr", 1}}), fails(OPT_ERR_VALUE, "lr"));
  EXPECT_THAT(try_create("sgd", 1, {{"seed", 1}, {"seed", 2}}), fails(OPT_ERR_VALUE, "seed"));
}

TEST(Contradictions, NameBothOptions) {
  const auto expect_refused = [](const char *rule, const Options &options, const char *other) {
    EXPECT_THAT(try_create(rule, 1, options),
                AllOf(fails(OPT_ERR_VALUE, options[0].name), fails(OPT_ERR_VALUE, other)));
  };
  expect_refused("sgd", {{"nesterov", 1}}, "momentum");
  expect_refused("sgd", {{"dampening", 0.1}}, "momentum");
  expect_refused("sgd", {{"nesterov", 1}, {"momentum", 0.9}, {"dampening", 0.1}}, "dampening");
  expect_refused("rprop", {{"step_size_min", 2}, {"step_size_max", 1}}, "step_size_max");
  expect_refused("sgd", {{"swa", 1}, {"ema_decay", 0.9}}, "ema_decay");
  expect_refused("sgd", {{"average_start", 5}}, "ema_decay");
  for (const opt_option &option : Options{
           {"loss_scale_growth", 4}, {"loss_scale_backoff", 0.25}, {"loss_scale_interval", 4}}) {
    expect_refused("sgd", {option}, "dynamic_loss_scale");
    EXPECT_THAT(Handle("sgd", 1).set(option.name, option.value), fails(OPT_ERR_VALUE, "dynamic"));
  }
}

TEST(Set, RefusesAContradictionOrMissingState) {
  EXPECT_THAT(Handle("sgd", 1, {{"momentum", 0.9}, {"nesterov", 1}}).set("momentum", 0),
              fails(OPT_ERR_VALUE, "nesterov"));
  EXPECT_THAT(Handle("sgd", 1).set("momentum", 0.9), fails(OPT_ERR_VALUE, "momentum"));
  EXPECT_THAT(Handle("rmsprop", 1).set("momentum", 0.9), fails(OPT_ERR_VALUE, "momentum"));
  EXPECT_THAT(Handle("sgd", 1).set("ema_decay", 0.9), fails(OPT_ERR_VALUE, "ema_decay"));
}

TEST(Set, MomentumMayBeTurnedOffAndOnAgain) {
  Handle handle("sgd", 1, {{"lr", 1}, {"momentum", 0.5}});
  std::vector<float> params = {0};
  ASSERT_OK(handle.step(params, {1}));
  ASSERT_OK(handle.set("momentum", 0));
  ASSERT_OK(handle.step(params, {1}));
  EXPECT_EQ(params[0], -2);
  ASSERT_OK(handle.set("momentum", 0.5));
  ASSERT_OK(handle.step(params, {1}));
  EXPECT_EQ(params[0], -3.5);
}

TEST(Set, ReachesEveryGroupThatHasTheOptionOrNone) {
  Handle handle(Model{{{"heavy", "sgd", {{"momentum", 0.9}}, {{"a", {2}}}},
                       {"adaptive", "adam", {{"lr", 0.5}}, {{"b", {2}}}},
                       {"plain", "sgd", {}, {{"c", {2}}}}}});
  double value = 7;
  EXPECT_THAT(call(opt_get, handle.raw(), "lr", &value), fails(OPT_ERR_VALUE, "differ"));
  EXPECT_EQ(value, 7);
  ASSERT_OK(handle.set("lr", 0.25));
  EXPECT_EQ(handle.get("lr"), 0.25);
  ASSERT_OK(handle.set("lr", 1, "plain"));
  EXPECT_EQ(handle.get("lr", "heavy"), 0.25);
  EXPECT_EQ(handle.get("lr", "plain"), 1);

  ASSERT_OK(call(opt_group_set, handle.raw(), nullptr, "beta1", 0.5));
  ASSERT_OK(call(opt_group_get, handle.raw(), nullptr, "beta1", &value));
  EXPECT_EQ(value, 0.5);
  EXPECT_THAT(handle.set("beta1", 0.5, "plain"), fails(OPT_ERR_NAME, "beta1"));

  EXPECT_THAT(handle.set("momentum", 0.5), fails(OPT_ERR_VALUE, "plain"));
  EXPECT_EQ(handle.get("momentum", "heavy"), 0.9);
}

EACH_RULE_SUITE(SetByRule);

TEST_P(SetByRule, GivesTheBitsOfTheSameValueAtCreation) {
  for (const opt_option_info &option : group_options(rule())) {
    if (has_flag(option, OPT_OPTION_CREATION_ONLY)) continue;
    double value = option.default_value == 0 ? 0.25 : option.default_value * 0.9;
    if (has_flag(option, OPT_OPTION_INTEGER)) value = option.default_value == 1 ? 0 : 1;
    if (option.name == std::string("ns_b")) value = -4.8;  // a weaker one diverges
    Training changed(with_option(rule(), "seed", 0));
    if (changed.handle.set(option.name, value).status != OPT_OK) continue;
    Training created(with_option(rule(), option.name, value));
    changed.train(3);
    created.train(3);
    EXPECT_TRUE(same_bits(changed.progress(), created.progress())) << option.name;
  }
}

TEST(Isa, TheEnvironmentCapsItAtCreation) {
  const Handle before("sgd", 1);
  for (const std::string &isa : available_isas()) {
    const ScopedIsa cap(isa);
    EXPECT_EQ(opt_isa(Handle("sgd", 1).raw()), isa);
    EXPECT_EQ(opt_isa(before.raw()), available_isas().back());
  }
  const ScopedIsa mistyped("avx-2");
  EXPECT_THAT(try_create("sgd", 1), fails(OPT_ERR_VALUE, "OPTSTEP_ISA"));
}

}  // namespace
}  // namespace optstep::test
