// The coefficients of a Newton-Schulz iteration.
#pragma once

#include <algorithm>
#include <array>

namespace optstep::linalg {

// One step: X <- (a I + b G + c G^2) X, with G = X X^T.
struct Quintic {
  double a, b, c;

  // The same step on X / divisor.
  [[nodiscard]] constexpr Quintic after_dividing_by(double divisor) const {
    const double square = divisor * divisor;
    return {a / divisor, b / (divisor * square), c / (divisor * square * square)};
  }
};

// Polar Express (Amsel, Persson, Musco and Gower, 2025, Algorithm 1). The last step repeats.
inline constexpr std::array<Quintic, 8> kPolarExpress = [] {
  constexpr double kSafety = 1.01;
  std::array<Quintic, 8> steps{{{8.28721201814563, -23.595886519098837, 17.300387312530933},
                                {4.107059111542203, -2.9478499167379106, 0.5448431082926601},
                                {3.9486908534822946, -2.908902115962949, 0.5518191394370137},
                                {3.3184196573706015, -2.488488024314874, 0.51004894012372},
                                {2.300652019954817, -1.6689039845747493, 0.4188073119525673},
                                {1.891301407787398, -1.2679958271945868, 0.37680408948524835},
                                {1.8750014808534479, -1.2500016453999487, 0.3750001645474248},
                                {1.875, -1.25, 0.375}}};
  for (std::size_t i = 0; i + 1 < steps.size(); ++i) steps[i] = steps[i].after_dividing_by(kSafety);
  steps[0] = steps[0].after_dividing_by(kSafety);  // the paper also divides X by it at the start
  return steps;
}();

struct Iteration {
  Quintic quintic;  // of every step, unless it is Polar Express
  int steps;
  bool in_bf16;  // whether the factors of each product are rounded; double ignores it
  bool is_polar_express = false;

  [[nodiscard]] constexpr const Quintic &at(int step) const {
    if (!is_polar_express) return quintic;
    return kPolarExpress[std::min<std::size_t>(step, kPolarExpress.size() - 1)];
  }
};

}  // namespace optstep::linalg
