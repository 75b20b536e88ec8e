#include "lbfgs/problems.hpp"

#include <cmath>
#include <complex>
#include <map>
#include <numbers>

namespace optstep::test {
namespace {

using Number = std::complex<double>;
using Numbers = std::vector<Number>;

Number square(Number x) { return x * x; }

// The residuals of indices 0 to count - 1, each also given as a double.
template <class Residual>
Numbers each(size_t count, Residual residual) {
  Numbers all;
  for (size_t i = 0; i < count; ++i) all.push_back(residual(i, static_cast<double>(i)));
  return all;
}

// Zero past either end.
Number at(const Numbers &x, size_t i) { return i < x.size() ? x[i] : 0; }

Numbers rosenbrock(const Numbers &x) {
  return each(2 * (x.size() - 1), [&](size_t i, double) {
    return i % 2 == 0 ? 10.0 * (x[i / 2 + 1] - square(x[i / 2])) : 1.0 - x[i / 2];
  });
}

Numbers beale(const Numbers &x) {
  return {1.5 - x[0] * (1.0 - x[1]), 2.25 - x[0] * (1.0 - square(x[1])),
          2.625 - x[0] * (1.0 - square(x[1]) * x[1])};
}

Numbers helical_valley(const Numbers &x) {
  const Number ratio = x[1] / x[0];
  // Not every library's complex atan keeps a tiny imaginary part.
  const Number angle(std::atan(ratio.real()), ratio.imag() / (1 + ratio.real() * ratio.real()));
  const Number turn = angle / (2 * std::numbers::pi) + (x[0].real() < 0 ? 0.5 : 0);
  return {10.0 * (x[2] - 10.0 * turn), 10.0 * (sqrt(square(x[0]) + square(x[1])) - 1.0), x[2]};
}

Numbers powell_singular(const Numbers &x) {
  return {x[0] + 10.0 * x[1], std::sqrt(5) * (x[2] - x[3]), square(x[1] - 2.0 * x[2]),
          std::sqrt(10) * square(x[0] - x[3])};
}

Numbers wood(const Numbers &x) {
  return {10.0 * (x[1] - square(x[0])),          1.0 - x[0],
          std::sqrt(90) * (x[3] - square(x[2])), 1.0 - x[2],
          std::sqrt(10) * (x[1] + x[3] - 2.0),   (x[1] - x[3]) / std::sqrt(10)};
}

Numbers brown_badly_scaled(const Numbers &x) {
  return {x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2.0};
}

Numbers box(const Numbers &x) {
  return each(10, [&](size_t, double i) {
    const double t = (i + 1) / 10;
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (std::exp(-t) - std::exp(-10 * t));
  });
}

Numbers variably_dimensioned(const Numbers &x) {
  Number total = 0;
  Numbers all = each(x.size(), [&](size_t i, double place) {
    total += (place + 1) * (x[i] - 1.0);
    return x[i] - 1.0;
  });
  all.insert(all.end(), {total, square(total)});
  return all;
}

Numbers boundary_value(const Numbers &x) {
  const double h = 1 / static_cast<double>(x.size() + 1);
  return each(x.size(), [&](size_t i, double place) {
    const Number u = x[i] + h * (place + 1) + 1.0;
    return 2.0 * x[i] - at(x, i - 1) - at(x, i + 1) + h * h / 2 * u * u * u;
  });
}

Numbers broyden_tridiagonal(const Numbers &x) {
  return each(x.size(), [&](size_t i, double) {
    return (3.0 - 2.0 * x[i]) * x[i] - at(x, i - 1) - 2.0 * at(x, i + 1) + 1.0;
  });
}

Numbers two_decays(const Numbers &x) {
  return each(20, [&](size_t, double i) {
    const double t = i / 4;
    return x[0] * exp(-t * x[1]) + x[2] * exp(-t * x[3]) - 3 * std::exp(-2 * t) -
           std::exp(-0.3 * t);
  });
}

}  // namespace

Problem standard_problem(const std::string &name) {
  static const std::map<std::string, Numbers (*)(const Numbers &)> all = {
      {"rosenbrock", rosenbrock},
      {"beale", beale},
      {"helical_valley", helical_valley},
      {"powell_singular", powell_singular},
      {"wood", wood},
      {"brown_badly_scaled", brown_badly_scaled},
      {"box", box},
      {"variably_dimensioned", variably_dimensioned},
      {"boundary_value", boundary_value},
      {"broyden_tridiagonal", broyden_tridiagonal},
      {"two_decays", two_decays}};
  // A tiny imaginary step gives each derivative with no cancellation.
  return [residuals = all.at(name)](const Values &x) {
    Evaluation found{};
    for (size_t i = 0; i < x.size(); ++i) {
      Numbers moved(x.begin(), x.end());
      moved[i].imag(1e-100);
      Number sum = 0;
      for (const Number residual : residuals(moved)) sum += square(residual);
      found.loss = sum.real();
      found.gradient.push_back(sum.imag() * 1e100);
    }
    return found;
  };
}

Evaluation bowl(const Values &x) {
  Evaluation found{0, Values(x.size())};
  for (size_t i = 0; i < x.size(); ++i) {
    const double weight = 1 + static_cast<double>(i * 7 % 31);
    const double miss = x[i] - 1;
    found.loss += weight * miss * miss * (1 + miss * miss);
    found.gradient[i] = weight * miss * (2 + 4 * miss * miss);
  }
  return found;
}

}  // namespace optstep::test
