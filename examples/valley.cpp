// Draws the paths of four rules down a narrow valley: valley [FILE.svg]
#include <array>
#include <cmath>
#include <cstdio>
#include <exception>
#include <numbers>
#include <optstep/opt.hpp>
#include <sstream>
#include <vector>

#include "plot.hpp"

namespace {

// The loss is (x^2 + kSteepness y^2) / 2, so plain descent is stable only for lr < 2 / kSteepness.
constexpr float kSteepness = 50;
constexpr std::array<float, 2> kStart{-9, 1.4F};
constexpr int kSteps = 40;

struct Runner {
  const char *title;
  const char *rule;
  std::vector<optstep::Option> options;
};

double loss(plot::Point at) { return (at.x * at.x + kSteepness * at.y * at.y) / 2; }

std::vector<plot::Point> descend(const Runner &runner) {
  std::array<float, 2> at = kStart;
  optstep::Optimizer opt(runner.rule, at.size(), runner.options);
  std::vector<plot::Point> path{{at[0], at[1]}};
  for (int step = 0; step < kSteps; ++step) {
    opt.step(at, std::array{at[0], kSteepness * at[1]});
    path.push_back({at[0], at[1]});
  }
  return path;
}

// The contour that meets the valley's floor at x = `reach`.
std::vector<plot::Point> contour(double reach) {
  constexpr int kCorners = 96;
  std::vector<plot::Point> points;
  for (int i = 0; i <= kCorners; ++i) {
    const double angle = 2 * std::numbers::pi * i / kCorners;
    points.push_back({reach * std::cos(angle), reach * std::sin(angle) / std::sqrt(kSteepness)});
  }
  return points;
}

constexpr plot::Point kCell{440, 205};

// Draws a runner in its cell of a 2 x 2 grid.
void draw(plot::Figure &figure, std::size_t cell, const Runner &runner) {
  const std::size_t row = cell / 2;
  const plot::Point corner{kCell.x * (cell % 2) + 10, kCell.y * row + 32};
  const plot::Panel panel{.pixels = {corner, {corner.x + 420, corner.y + 160}},
                          .data = {{-10, -1.7}, {2.5, 1.7}}};
  for (int ring = 1; ring <= 10; ++ring) figure.line(panel, contour(1.5 * ring), {.opacity = 0.4});
  figure.dot(panel, {0, 0}, 4, plot::kInk);

  const std::vector<plot::Point> path = descend(runner);
  const plot::Pen pen = plot::series_pen(cell);
  figure.line(panel, path, pen);
  for (const plot::Point point : path) figure.dot(panel, point, 2.2, pen.colour);

  std::ostringstream recipe;
  recipe << runner.rule;
  for (const auto &[name, value] : runner.options) recipe << ' ' << name << '=' << value;
  figure.text({corner.x, corner.y - 10}, runner.title,
              {.colour = pen.colour, .size = 16, .weight = "bold"});
  figure.text({panel.pixels.high.x, corner.y - 10}, recipe.str(), {.size = 13, .anchor = "end"});
  std::printf("%-36s loss %.2g after %d steps\n", recipe.str().c_str(), loss(path.back()), kSteps);
}

}  // namespace

int main(int argc, char **argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fputs("usage: valley [FILE.svg]\n", stderr);
    return 2;
  }
  const Runner runners[] = {{"Plain descent", "sgd", {{"lr", 0.039}}},
                            {"Momentum", "momentum", {{"lr", 0.039}, {"momentum", 0.6}}},
                            {"RMSProp", "rmsprop", {{"lr", 0.3}, {"alpha", 0.9}}},
                            {"Adam", "adam", {{"lr", 0.5}, {"beta1", 0.7}}}};
  plot::Figure figure(2 * kCell.x, 2 * kCell.y + 20,
                      "The paths of four rules down a narrow valley");
  for (std::size_t i = 0; i < std::size(runners); ++i) draw(figure, i, runners[i]);

  std::ostringstream caption;
  caption << kSteps << " steps each on (x² + " << kSteepness
          << " y²) / 2. The grey dot is the minimum.";
  figure.text({kCell.x, 2 * kCell.y + 10}, caption.str(), {.size = 13, .anchor = "middle"});

  const char *path = argc == 2 ? argv[1] : "valley.svg";
  plot::write_file(path, figure.svg());
  std::printf("wrote %s\n", path);
} catch (const std::exception &error) {
  std::fprintf(stderr, "valley: %s\n", error.what());
  return 1;
}
