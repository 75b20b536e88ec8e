// Functions to minimize.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace optstep::test {

using Values = std::vector<double>;

struct Evaluation {
  double loss;
  Values gradient;
};

using Problem = std::function<Evaluation(const Values &)>;

// A sum of squares whose least value is 0. All but "two_decays", a curve fit, are from Moré, Garbow
// and Hillstrom (1981), with Rosenbrock's chained to any length.
Problem standard_problem(const std::string &name);

// Convex and not quadratic, with its minimum of 0 at x = 1, and cheap at any size.
Evaluation bowl(const Values &x);

}  // namespace optstep::test
