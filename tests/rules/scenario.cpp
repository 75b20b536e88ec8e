#include "rules/scenario.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "rules/per_rule.hpp"
#include "rules/reference/reference.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

// Rounding errors allowed for, in units of the arithmetic's epsilon times the size of the result.
// A longer run is allowed one for each step.
constexpr double kRoundings = 16;

Vec to_vec(const Array &array) { return {array.values().data(), array.size()}; }

std::vector<double> to_vector(const Vec &vec) { return {std::begin(vec), std::end(vec)}; }

double largest(const Vec &vec) { return Vec(abs(vec)).max(); }

Array first_params(const Scenario &scenario, size_t index) {
  const Tensor &tensor = scenario.tensors[index];
  return {tensor.param_type,
          random_doubles(tensor.size(), index, -scenario.param_scale, scenario.param_scale)};
}

// A steady direction under noise, as in training, with some exact zeros.
Array gradient(const Scenario &scenario, size_t index, int step) {
  const Tensor &tensor = scenario.tensors[index];
  std::vector<double> values = kept_doubles(tensor.size(), 100 + index);
  const std::vector<double> &noise = kept_doubles(tensor.size(), 1000 + 100 * step + index);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = (i + step) % 11 == 5 ? 0 : scenario.grad_scale * (values[i] + noise[i]) * 0.7;
  }
  return {tensor.grad_type, values};
}

Settings first_settings(const Scenario &scenario) {
  Settings settings(reference_for(scenario.rule).defaults);
  settings.set(scenario.options);
  return settings;
}

// A run is as inexact as either of its halves.
double inherent_error(const Scenario &scenario, const Variable &x) {
  const auto error = reference_for(scenario.rule).inherent_error;
  Settings later = first_settings(scenario);
  later.set(scenario.halfway);
  return std::max(error(first_settings(scenario), x), error(later, x));
}

Options changes(const Scenario &scenario, int step) {
  constexpr std::array kFactors = {0.8, 1.0, 0.5, 0.9, 0.6};
  const Settings first = first_settings(scenario);
  Options options = step == scenario.steps / 2 ? scenario.halfway : Options{};
  for (const std::string &name : scenario.varied) {
    options.push_back({name.c_str(), first[name] * kFactors.at(step % kFactors.size())});
  }
  return options;
}

// Leaves the evaluated weights in each variable's scratch, and in its numbers the peak of each
// slot: an average that has cancelled to nearly 0 still carries the errors of its larger values.
std::vector<Variable> run_reference(const Scenario &scenario) {
  const Reference &reference = reference_for(scenario.rule);
  Settings settings = first_settings(scenario);
  std::vector<Variable> group;
  for (const Tensor &tensor : scenario.tensors) {
    group.push_back({tensor, to_vec(first_params(scenario, group.size()))});
  }
  for (int step = 0; step < scenario.steps; ++step) {
    settings.set(changes(scenario, step));
    for (size_t i = 0; i < group.size(); ++i) {
      group[i].g = (settings.on("maximize") ? -1.0 : 1.0) * to_vec(gradient(scenario, i, step));
      group[i].scalar("step", 0) = ++group[i].t;
    }
    reference.step(settings, group);
    for (Variable &x : group) {
      // The caller's buffer rounds the parameters, and prodigy measures how far they have moved.
      x.p = to_vec(Array(x.tensor.param_type, to_vector(confined(settings, x.p))));
      for (const auto &[name, values] : x.state) {
        double &peak = x.number("peak " + name);
        peak = std::max(peak, largest(values));
      }
    }
  }
  for (Variable &x : group) x.scratch["eval"] = confined(settings, reference.eval(settings, x));
  return group;
}

void expect_agreement(const Scenario &scenario, size_t index, const Variable &x,
                      const State &actual) {
  const double unit =
      std::max<double>(kRoundings, scenario.steps) * x.epsilon() + inherent_error(scenario, x);
  const double distance = largest(x.p - to_vec(first_params(scenario, index)));
  const double stored = scenario.steps * x.epsilon();  // rounding to the buffer, step after step
  // radam's rho is a difference of numbers near 2000, so even in double it is only good to 4e-13,
  // and its step to a third of that.
  const double inherent = scenario.rule == "radam" ? 1.3e-13 : 0;
  const double tolerance = (unit + inherent) * distance + stored * largest(x.p);
  EXPECT_TRUE(all_near(actual.at("params"), to_vector(x.p), tolerance));
  EXPECT_TRUE(all_near(actual.at("eval"), to_vector(x.scratch.at("eval")), tolerance));
  for (const auto &[name, expected] : x.state) {
    ASSERT_TRUE(actual.contains(name)) << "the library lists no state called " << name;
    const double peak = x.numbers.at("peak " + name);
    EXPECT_TRUE(all_near(actual.at(name), to_vector(expected), unit * peak)) << name;
  }
  for (const auto &[name, values] : actual) {
    EXPECT_TRUE(values.size() == 1 || name == "params" || name == "eval" ||
                x.state.contains(name) || x.scratch.contains(name))
        << "the reference has no state called " << name;
  }
}

}  // namespace

Results run_library(const Scenario &scenario) {
  Handle handle(Model{{{"group", scenario.rule, scenario.options, scenario.tensors}}});
  const size_t count = scenario.tensors.size();
  std::vector<Array> params;
  for (size_t i = 0; i < count; ++i) params.push_back(first_params(scenario, i));
  for (int step = 0; step < scenario.steps; ++step) {
    for (const auto &[name, value] : changes(scenario, step)) handle.set(name, value).or_throw();
    std::vector<Array> grads;
    std::vector<opt_buffers> list;
    grads.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      list.push_back(buffers(params[i], grads.emplace_back(gradient(scenario, i, step))));
    }
    handle.step(list).or_throw();
  }
  Results results;
  for (size_t i = 0; i < count; ++i) {
    State &result = results.emplace_back(handle.state(i));
    result["params"] = params[i].values();
    result["eval"] = handle.eval(params[i], i).values();
  }
  return results;
}

void expect_matches_reference(const Scenario &scenario) {
  const std::vector<Variable> expected = run_reference(scenario);
  on_each_isa([&] {
    const Results actual = run_library(scenario);
    for (size_t i = 0; i < actual.size(); ++i) {
      const Tensor &tensor = scenario.tensors[i];
      SCOPED_TRACE(name_of(tensor.param_type) + testing::PrintToString(tensor.shape) +
                   (tensor.layout == OPT_ROW_MAJOR ? "" : ", column-major"));
      expect_agreement(scenario, i, expected[i], actual[i]);
    }
  });
}

}  // namespace optstep::test
