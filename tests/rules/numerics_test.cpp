// Inputs at the edges of float, on which optimizer libraries have gone wrong.
#include <cfenv>
#include <cfloat>
#include <cmath>

#include "rules/formats.hpp"
#include "rules/per_rule.hpp"
#include "rules/reference/reference.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

using testing::Each;

constexpr size_t kElements = 21;  // a vector and a tail on every ISA

// A 3 x 7 matrix, which every rule takes, with the same value in each element.
class Uniform {
 public:
  Uniform(const std::string &rule, const Options &options, double first_param = 1,
          const Format &format = {OPT_F32, OPT_F32})
      : handle(format.model(rule, options, {{3, 7}})),
        params(format.param_type, kElements, first_param) {}

  void step(double grad, int times = 1) {
    const Array grads(params.type(), kElements, grad);
    for (int i = 0; i < times; ++i) handle.step(params, grads).or_throw();
  }

  // Single numbers are left out: they are doubles, and no loop runs over them.
  void expect_state(const testing::Matcher<double> &matcher) const {
    for (const auto &[name, values] : handle.state()) {
      if (values.size() > 1) {
        EXPECT_THAT(values, Each(matcher)) << name;
      }
    }
  }

  Handle handle;
  Array params;
};

MATCHER(IsFinite, "") { return std::isfinite(arg); }
MATCHER(IsNormalFloatOrZero, "") { return arg == 0 || std::isnormal(static_cast<float>(arg)); }

class Numerics : public PerRule {
 protected:
  // The defaults, and every option moved but for weight decay, which would feed the gradient.
  static std::vector<Options> variants() {
    Options moved = reference_for(rule()).all_moves();
    std::erase_if(moved, [](opt_option o) { return std::string_view(o.name) == "weight_decay"; });
    std::vector<Options> both = {{}, moved};
    for (Options &options : both) options.push_back({"weight_decay", 0});
    return both;
  }

  // Calls body(options, format) on each ISA with each variant and width of state.
  template <class Body>
  static void for_each_case(const Body &body) {
    on_each_isa([&] {
      for (const Options &options : variants()) {
        SCOPED_TRACE(options.size() == 1 ? "defaults" : "options moved");
        for (const Format &format : all_formats(rule(), options)) {
          if (format.param_type != OPT_F32 || format.grad_type != OPT_F32) continue;
          SCOPED_TRACE(format.name());
          body(options, format);
        }
      }
    });
  }
};

TEST_P(Numerics, DecayingStateIsNeverDenormal) {
  for_each_case([](const Options &options, const Format &format) {
    Uniform run(rule(), options, 1, format);
    run.step(1);
    // Each rate of decay passes through the denormals at its own time.
    for (int steps = 0; steps < 2000; steps += 25) {
      run.step(0, 25);
      run.expect_state(IsNormalFloatOrZero());
      if (HasFailure()) return;
    }
    EXPECT_THAT(run.params.values(), Each(IsFinite()));
  });
}

TEST_P(Numerics, TheCallersFloatingPointModeIsNeitherUsedNorChanged) {
  for_each_case([](const Options &options, const Format &format) {
    Uniform nearest(rule(), options, 1, format);
    Uniform upward(rule(), options, 1, format);
    const Array grads(OPT_F32, random_doubles(kElements, 1));
    ASSERT_OK(nearest.handle.step(nearest.params, grads));

    std::fesetround(FE_UPWARD);
    const Outcome outcome = upward.handle.step(upward.params, grads);
    const volatile float smallest = FLT_MIN;
    const volatile float denormal = smallest / 2;
    const volatile float rounded = 1 + smallest;
    std::fesetround(FE_TONEAREST);

    ASSERT_OK(outcome);
    EXPECT_EQ(denormal * 2, FLT_MIN);
    EXPECT_GT(rounded, 1);
    EXPECT_TRUE(same_bits(upward.params, nearest.params));
  });
}

TEST_P(Numerics, AZeroGradientMovesNothing) {
  for_each_case([](const Options &options, const Format &format) {
    for (const double param : {0.0, 2.0}) {
      if (rule() == "ftrl" && param != 0) continue;  // its weights come from its state
      Uniform run(rule(), options, param, format);
      if (rule() == "asgd") run.handle.set("lambd", 0).or_throw();  // a decay of its own
      run.step(0.0);
      run.step(-0.0);
      EXPECT_THAT(run.params.values(), Each(param));
      EXPECT_THAT(run.handle.eval(run.params).values(), Each(param));
      run.expect_state(IsFinite());
    }
  });
}

// Squares of these are flushed to zero, which leaves only eps under the gradient.
TEST_P(Numerics, TheLeastEpsStillGuardsTheDivision) {
  if (!has_option(rule(), "eps")) return;
  double least = 1;
  for (const double eps : {1e-8, 1e-16, 1e-30, double{FLT_MIN}, 1e-50, 0.0}) {
    if (try_build(Format{OPT_F32, OPT_F32}.model(rule(), {{"eps", eps}}, {{3, 7}})).status ==
        OPT_OK) {
      least = eps;
    }
  }
  on_each_isa([&] {
    for (const double grad : {0.0, 1e-19, 1e-25, 1e-37, 1e-42}) {
      Uniform run(rule(), {{"eps", least}});
      run.step(grad, 3);
      EXPECT_THAT(run.params.values(), Each(testing::DoubleNear(1, 0.1)))
          << "eps " << least << ", gradient " << grad;
    }
  });
}

TEST_P(Numerics, HugeGradientsLeaveTheStateFinite) {
  for_each_case([](const Options &options, const Format &format) {
    for (const double grad : {1e18, 1.8e19}) {  // the second has about the largest finite square
      SCOPED_TRACE(grad);
      Uniform run(rule(), options, 1, format);
      // Turning about keeps the parameters from running away, and gives the largest variance.
      for (int turn = 0; turn < 200; ++turn) {
        run.step(grad);
        run.step(-grad);
      }
      run.expect_state(IsFinite());
      EXPECT_THAT(run.params.values(), Each(IsFinite()));
    }
  });
}

TEST_P(Numerics, ClippingSurvivesANormThatOverflows) {
  on_each_isa([] {
    // With the state, since the step of many rules does not depend on the gradient's size.
    const auto after_step = [](opt_type type, double grad) {
      Model model =
          Format{OPT_F32, type}.model(rule(), reference_for(rule()).all_moves(), {{1, 2}});
      model.options = {{"clip_norm", 1}};
      Handle handle(model);
      Array params(OPT_F32, 2, 1);
      const Array grads(type, 2, grad);
      handle.step(params, grads).or_throw();
      EXPECT_NEAR(handle.get("grad_norm") / grads[0], std::sqrt(2), 1e-6);
      std::vector<double> all = params.values();
      for (const auto &[name, values] : handle.state()) {
        all.insert(all.end(), values.begin(), values.end());
      }
      return all;
    };
    for (const opt_type type : {OPT_F32, OPT_BF16}) {
      for (const double grad : {1e20, 3e38}) {
        EXPECT_TRUE(all_near(after_step(type, grad), after_step(OPT_F32, std::sqrt(0.5)), 0, 1e-6))
            << name_of(type) << ' ' << grad;
      }
    }
  });
}

TEST_P(Numerics, ResetGivesTheBitsOfANewHandle) {
  const Options options = reference_for(rule()).all_moves();
  on_each_isa([&] {
    for (const Format &format : all_formats(rule(), options)) {
      SCOPED_TRACE(format.name());
      Model model = format.model(rule(), options, {{7, 41}});
      model.options = {{"ema_decay", 0.9}};
      const auto train = [&](Handle &handle, uint64_t seed) {
        Array params(format.param_type, random_doubles(287, seed));
        const Array grads(format.grad_type, random_doubles(287, seed + 1));
        for (int step = 0; step < 4; ++step) handle.step(params, grads).or_throw();
        return params;
      };
      Handle used(model);
      Handle fresh(model);
      train(used, 1);
      ASSERT_OK(call(opt_reset, used.raw()));
      EXPECT_TRUE(same_bits(used.state(), fresh.state()));
      EXPECT_TRUE(same_bits(train(used, 3), train(fresh, 3)));
      EXPECT_TRUE(same_bits(used.state(), fresh.state()));
    }
  });
}

INSTANTIATE_PER_RULE(Numerics);

TEST(Adam, RefusesAnEpsThatFloatWouldLose) {
  for (const char *rule : {"adam", "adamw"}) {
    for (const double eps : {0.0, 1e-50, 1e-17}) {
      EXPECT_THAT(try_create(rule, 1, {{"eps", eps}}), fails(OPT_ERR_VALUE, "eps"));
      EXPECT_THAT(Handle(rule, 1).set("eps", eps), fails(OPT_ERR_VALUE, "eps"));
    }
  }
}

// In float, 1 - 0.9999 is wrong in its fourth digit.
TEST(Averages, TakeTheirWeightFromTheOptionInDouble) {
  struct Average {
    const char *rule;
    const char *option;
    const char *slot;
  };
  const std::vector<Average> averages = {{"adam", "beta1", "exp_avg"},
                                         {"adam", "beta2", "exp_avg_sq"},
                                         {"adamw", "beta2", "exp_avg_sq"},
                                         {"ema_momentum", "beta1", "exp_avg"},
                                         {"rmsprop", "alpha", "square_avg"},
                                         {"rmsprop_graves", "alpha", "grad_avg"},
                                         {"adadelta", "rho", "square_avg"},
                                         {"adamax", "beta1", "exp_avg"},
                                         {"nadam", "beta2", "exp_avg_sq"},
                                         {"radam", "beta2", "exp_avg_sq"},
                                         {"lion", "beta2", "exp_avg"},
                                         {"ademamix", "beta3", "exp_avg_slow"},
                                         {"schedule_free_adamw", "beta2", "exp_avg_sq"},
                                         {"lamb", "beta2", "exp_avg_sq"}};
  on_each_isa([&] {
    for (const auto &[rule, option, slot] : averages) {
      Uniform run(rule, {{option, 0.9999}});
      run.step(1);
      EXPECT_THAT(run.handle.state().at(slot), Each(testing::DoubleNear(1e-4, 1e-4 * FLT_EPSILON)))
          << rule << ' ' << option;
    }
  });
}

// With a constant g the variance is g^2 a (1 - a), where a = alpha^t: s - m^2 loses it entirely.
TEST(Variance, NeverMakesAStepTooLarge) {
  constexpr double kAlpha = 0.95;
  constexpr double kEps = 1e-8;
  const std::vector<float> grads = random_floats(100, 1, 0.1, 10);
  on_each_isa([&] {
    for (const bool graves : {false, true}) {
      Handle handle(graves ? "rmsprop_graves" : "rmsprop", grads.size(),
                    {{"lr", 1},
                     {"alpha", kAlpha},
                     {"eps", kEps},
                     graves ? opt_option{"momentum", 0} : opt_option{"centered", 1}});
      for (int t = 1; t <= 1000; ++t) {
        std::vector<float> params(grads.size());
        ASSERT_OK(handle.step(params, grads));
        const double a = std::pow(kAlpha, t);
        for (size_t i = 0; i < grads.size(); ++i) {
          const double variance = a * (1 - a) * grads[i] * grads[i];
          const double exact =
              grads[i] / (graves ? std::sqrt(variance + kEps) : std::sqrt(variance) + kEps);
          ASSERT_TRUE(params[i] < 0 && -params[i] <= 1.01 * exact)
              << "step " << t << ", g " << grads[i] << ": " << -params[i] << " against " << exact;
        }
      }
    }
  });
}

TEST(DecoupledDecay, IsAllThatAZeroGradientDoes) {
  on_each_isa([] {
    for (const char *rule : {"lion", "adamw", "ademamix", "adafactor"}) {
      Uniform run(rule, {{"lr", 0.1}, {"weight_decay", 0.1}}, 2);
      run.step(0);
      EXPECT_THAT(run.params.values(), Each(testing::DoubleNear(1.98, 2 * FLT_EPSILON))) << rule;
    }
  });
}

TEST(Adagrad, SaturatesAndKeepsMoving) {
  on_each_isa([] {
    for (const char *rule : {"adagrad", "rowwise_adagrad"}) {
      Uniform run(rule, {});
      run.step(1e18, 400);
      run.expect_state(IsFinite());
      const double before = run.params[0];
      run.step(1e18);
      EXPECT_THAT(run.params.values(), Each(testing::Lt(before))) << rule;
    }
  });
}

}  // namespace
}  // namespace optstep::test
