// The mathematics of lbfgs: against a reference, torch and SciPy, and on awkward functions.
#include <cmath>
#include <deque>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "lbfgs/minimizer.hpp"
#include "rules/per_rule.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

using nlohmann::json;

json golden() { return json::parse(std::ifstream(OPTSTEP_GOLDEN_FILE)); }

double dot(const Values &a, const Values &b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Values plus(Values a, double factor, const Values &b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

Values times(double factor, const Values &a) { return plus(Values(a.size()), factor, a); }

// Algorithm 7.4 of Nocedal and Wright, on whole vectors.
struct TwoLoops {
  void add(const Values &s, const Values &y) {
    pairs.emplace_front(s, y);
    if (pairs.size() > capacity) pairs.pop_back();
  }

  Values direction(const Values &g) const {
    if (pairs.empty()) return times(-1 / std::sqrt(dot(g, g)), g);
    Values q = times(-1, g);
    Values alphas;
    for (const auto &[s, y] : pairs) q = plus(q, -alphas.emplace_back(dot(s, q) / dot(s, y)), y);
    const auto &[last_s, last_y] = pairs.front();
    q = times(dot(last_s, last_y) / dot(last_y, last_y), q);
    for (size_t i = pairs.size(); i-- > 0;) {
      const auto &[s, y] = pairs[i];
      q = plus(q, alphas[i] - dot(y, q) / dot(s, y), s);
    }
    return q;
  }

  size_t capacity;
  std::deque<std::pair<Values, Values>> pairs;  // newest first
};

void expect_follows_reference(opt_type type, size_t capacity, double tolerance) {
  const Options options{{"history_size", static_cast<double>(capacity)}};
  Minimizer run(bowl, random_doubles(4300, 1, -3, 3),
                lbfgs_model({4170, 0, 1, 129}, type, options));
  TwoLoops reference{capacity};
  Values from;
  Evaluation there{};
  for (double accepted = 0; accepted < 15;) {
    const Values x = run.params.values();
    const Evaluation here{run.step(), run.grads.values()};
    if (!from.empty()) {
      if (run.number("n_iter") == accepted) {
        ASSERT_EQ(run.best(), from);
        continue;
      }
      ++accepted;
      const Values s = plus(x, -1, from);
      EXPECT_LE(here.loss, there.loss + 1e-4 * dot(there.gradient, s));
      EXPECT_LE(std::abs(dot(here.gradient, s)), -0.9 * dot(there.gradient, s));
      reference.add(s, plus(here.gradient, -1, there.gradient));
    }
    from = x;
    there = here;
    ASSERT_EQ(run.best(), x);
    ASSERT_TRUE(
        all_near(run.params.values(), plus(x, 1, reference.direction(here.gradient)), tolerance));
  }
}

TEST(Lbfgs, AcceptsWolfePointsAndAimsAsTheReferenceDoes) {
  on_each_isa([] {
    for (const size_t capacity : {1, 2, 5, 10, 20}) {
      SCOPED_TRACE(capacity);
      expect_follows_reference(OPT_F64, capacity, 1e-11);
      expect_follows_reference(OPT_F32, capacity, 1e-4);
    }
  });
}

TEST(Lbfgs, WithoutASearchFollowsTorch) {
  const json file = golden();
  for (const json &entry : file.at("runs")) {
    SCOPED_TRACE(entry.at("options").dump());
    Options options{{"line_search", 0}};
    for (const auto &[name, value] : entry.at("options").get_ref<const json::object_t &>())
      options.push_back({name.c_str(), value});
    const std::vector<Values> iterates = entry.at("iterates");
    Minimizer run(standard_problem("rosenbrock"), iterates[0], OPT_F64, options);
    for (size_t i = 1; i < iterates.size(); ++i) {
      run.step();
      ASSERT_TRUE(all_near(run.params.values(), iterates[i], 1e-9)) << "step " << i;
      EXPECT_EQ(run.handle.get("converged") != 0, iterates[i] == iterates[i - 1]);
      EXPECT_EQ(run.best(), run.params.values());
    }
  }
}

TEST(Lbfgs, NeedsAboutAsManyEvaluationsAsScipy) {
  const json file = golden();
  const Values factors = file.at("start_factors");
  const double target = file.at("target");
  double log_ratios = 0;
  double runs = 0;
  for (const json &entry : file.at("counts")) {
    std::cout << entry.at("problem") << ", ours / SciPy's:";
    for (size_t i = 0; i < factors.size(); ++i) {
      const json &theirs = entry.at("evaluations").at(i);
      if (theirs.is_null()) continue;  // SciPy stopped short of the target
      Minimizer run(standard_problem(entry.at("problem")), times(factors[i], entry.at("start")));
      int ours = 1;
      while (!(run.step() <= target) && ours < 2000) ++ours;
      std::cout << ' ' << ours << '/' << theirs;
      EXPECT_LT(ours, 2000);
      log_ratios += std::log(ours / theirs.get<double>());
      ++runs;
    }
    std::cout << '\n';
  }
  std::cout << "geometric mean of " << runs << ": " << std::exp(log_ratios / runs) << '\n';
  EXPECT_GE(runs, 40);
  EXPECT_LE(std::exp(log_ratios / runs), 1.15);
}

// loss_scale (f(x / width) + offset)
Problem rescaled(const Problem &f, double loss_scale, double width = 1, double offset = 0) {
  return [=](const Values &x) {
    const Evaluation found = f(times(1 / width, x));
    return Evaluation{loss_scale * (found.loss + offset),
                      times(loss_scale / width, found.gradient)};
  };
}

TEST(Lbfgs, EndsAtTheBestPointAndStaysThere) {
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    for (const double offset : {0, 1}) {
      Minimizer run(rescaled(standard_problem("rosenbrock"), 1, 1, offset), {-1.2, 1}, type);
      EXPECT_LT(run.converge(), 90);
      const Values end = run.params.values();
      EXPECT_TRUE(all_near(end, {1, 1}, type == OPT_F32 ? 1e-4 : 1e-7));
      EXPECT_EQ(run.best(), end);
      run.step();
      EXPECT_EQ(run.params.values(), end);
      EXPECT_EQ(run.handle.get("converged"), 1);
    }
  }
}

TEST(Lbfgs, SolvesAProblemInAnyUnits) {
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    for (const auto &[loss_scale, width] :
         {std::pair(1e-25, 1.0), {1e14, 1.0}, {1.0, 1e-7}, {1.0, 1e10}}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ' ' << loss_scale << ' ' << width);
      Minimizer run(rescaled(bowl, loss_scale, width), times(width, random_doubles(40, 2)), type);
      run.converge();
      EXPECT_TRUE(all_near(run.params.values(), Values(40, width), 0, 1e-5));
    }
  }
}

TEST(Lbfgs, BacksOffFromALossThatIsNotFinite) {
  for (const double beyond : {NAN, INFINITY, -INFINITY}) {
    int outside = 0;
    const Problem barrier = [&](const Values &x) -> Evaluation {
      if (x[0] > 0) return {1000 * x[0] - std::log(x[0]), {1000 - 1 / x[0]}};
      ++outside;
      return {beyond, {NAN}};
    };
    Minimizer run(barrier, {0.02});
    run.converge(100);
    EXPECT_GT(outside, 0);
    EXPECT_NEAR(run.params[0], 1e-3, 1e-9);
  }
}

TEST(Lbfgs, StopsAtAKinkAndOnAFalseGradient) {
  Minimizer kink(
      [](const Values &x) { return Evaluation{std::abs(x[0]) + 1, {x[0] < 0 ? -1. : 1.}}; }, {2.7});
  kink.converge();
  EXPECT_NEAR(kink.params[0], 0, 1e-12);

  Minimizer misled([](const Values &x) { return Evaluation{x[0] * x[0], {-x[0]}}; }, {3});
  misled.converge(100);
  EXPECT_EQ(misled.params[0], 3);
}

TEST(Lbfgs, MaximizesAndDecays) {
  // The least of (x - 3)^2 + x^2 / 2.
  const Problem parabola = [](const Values &x) {
    return Evaluation{(x[0] - 3) * (x[0] - 3), {2 * (x[0] - 3)}};
  };
  for (const double maximize : {0, 1}) {
    for (const double line_search : {0, 1}) {
      Minimizer run(rescaled(parabola, 1 - 2 * maximize), {2.9}, OPT_F64,
                    {{"weight_decay", 1},
                     {"maximize", maximize},
                     {"line_search", line_search},
                     {"tolerance_grad", 1e-9}});
      run.converge(10);
      EXPECT_NEAR(run.params[0], 2, 1e-9);
    }
  }
}

TEST(Lbfgs, AToleranceEndsTheSearchUntilItIsLowered) {
  const Values start = random_doubles(40, 3);
  const int without = Minimizer(bowl, start).converge();
  for (const char *name : {"tolerance_grad", "tolerance_change"}) {
    Minimizer run(bowl, start, OPT_F64, {{name, 1e-4}});
    EXPECT_LT(run.converge(), without * 2 / 3);
    const Values stopped = run.params.values();
    run.step();
    EXPECT_TRUE(same_bits(run.params.values(), stopped));
    const double coarse = bowl(run.params.values()).loss;
    EXPECT_LT(coarse, 1e-3);

    ASSERT_OK(run.handle.set(name, 0));
    run.step();
    run.converge();
    EXPECT_LT(bowl(run.params.values()).loss, coarse * 1e-6) << name;
  }
}

// The ring turns over hundreds of times, and then steps go on long after there is nothing to gain.
TEST(Lbfgs, HoldsUpOverALongRun) {
  const Problem steep = [](const Values &x) {
    Evaluation found{0, Values(x.size())};
    for (size_t i = 0; i < x.size(); ++i) {
      found.gradient[i] = std::pow(1.2, i) * x[i];
      found.loss += found.gradient[i] * x[i] / 2;
    }
    return found;
  };
  for (const opt_type type : {OPT_F32, OPT_F64}) {
    for (const double line_search : {0, 1}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ' ' << line_search);
      Minimizer run(steep, random_doubles(50, 7), type,
                    {{"history_size", 4}, {"line_search", line_search}});
      for (int i = 0; i < 13500; ++i) run.step();
      EXPECT_GT(run.number("n_iter"), 1000);
      // Without a search, as in torch, it learns nothing more once s . y is down to 1e-10.
      EXPECT_TRUE(all_near(run.best(), Values(50), line_search != 0 ? 1e-10 : 1e-5));
    }
  }
}

TEST(Lbfgs, WaitsWhileLrIsZero) {
  Minimizer run(bowl, {0, 3}, OPT_F64, {{"lr", 0}});
  for (int i = 0; i < 3; ++i) run.step();
  EXPECT_EQ(run.params.values(), (Values{0, 3}));
  ASSERT_OK(run.handle.set("lr", 1));
  run.converge();
  EXPECT_TRUE(all_near(run.params.values(), {1, 1}, 1e-8));
}

}  // namespace
}  // namespace optstep::test
