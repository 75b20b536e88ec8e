// The tensor shapes of the models that are timed.
#pragma once

#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace bench {

using Shape = std::vector<size_t>;
using Shapes = std::vector<Shape>;

constexpr size_t kKi = 1024;
constexpr size_t kMi = kKi * kKi;

inline size_t elements(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

inline size_t elements(const Shapes &shapes) {
  size_t total = 0;
  for (const Shape &shape : shapes) total += elements(shape);
  return total;
}

inline Shapes one_tensor(size_t n) { return {Shape{n}}; }

// GPT-2 small: 124,439,808 parameters in 148 tensors.
inline Shapes gpt2() {
  constexpr size_t kWidth = 768;
  Shapes shapes = {{50257, kWidth}, {1024, kWidth}};
  const auto norm = [&] { shapes.insert(shapes.end(), 2, {kWidth}); };
  const auto linear = [&](size_t in, size_t out) {
    shapes.push_back({in, out});
    shapes.push_back({out});
  };
  for (int layer = 0; layer < 12; ++layer) {
    norm();
    linear(kWidth, 3 * kWidth);
    linear(kWidth, kWidth);
    norm();
    linear(kWidth, 4 * kWidth);
    linear(4 * kWidth, kWidth);
  }
  norm();
  return shapes;
}

// ResNet-50: 25,557,032 parameters in 161 tensors.
inline Shapes resnet50() {
  Shapes shapes;
  const auto conv_and_norm = [&](size_t in, size_t out, size_t kernel) {
    shapes.push_back({out, in, kernel, kernel});
    shapes.insert(shapes.end(), 2, {out});
  };
  size_t channels = 64;
  conv_and_norm(3, channels, 7);
  for (const auto &[width, blocks] :
       {std::pair<size_t, int>{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block) {
      conv_and_norm(channels, width, 1);
      conv_and_norm(width, width, 3);
      conv_and_norm(width, 4 * width, 1);
      if (block == 0) conv_and_norm(channels, 4 * width, 1);
      channels = 4 * width;
    }
  }
  shapes.push_back({1000, channels});
  shapes.push_back({1000});
  return shapes;
}

}  // namespace bench
