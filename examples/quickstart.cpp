// Fits a line to four points with Adam.
#include <array>
#include <cstdio>
#include <optstep/opt.hpp>

int main() try {
  const float points[][2] = {{0, 1}, {1, 3}, {2, 5}, {3, 7}};
  std::array<float, 2> line{};  // slope and intercept

  optstep::Optimizer adam("adam", line.size(), {{"lr", 0.1}});
  for (int step = 0; step < 500; ++step) {
    std::array<float, 2> grad{};
    for (const auto &[x, y] : points) {
      const float miss = line[0] * x + line[1] - y;
      grad[0] += miss * x;
      grad[1] += miss;
    }
    adam.step(line, grad);
  }
  std::printf("y = %.2f x + %.2f\n", line[0], line[1]);
} catch (const optstep::Error &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
