#include "network.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

namespace fashion {
namespace {

// Along its own gradient, the loss must rise at the rate of that gradient's norm.
TEST(Network, EachTensorsGradientMatchesFiniteDifferences) {
  const Dataset data = read_dataset(kDefaultDirectory, Split::kTrain, 8);
  const std::vector<std::size_t> batch{6, 0, 3, 4, 7};
  for (const Architecture architecture : {Architecture::kMlp, Architecture::kTextbook}) {
    Network network(architecture);
    const std::vector<float> params = network.initial_params(1);
    std::vector<float> grads(network.size());
    std::vector<float> unused(network.size());
    network.gradient(params, data, batch, grads);

    std::size_t end = 0;
    for (const auto &[name, extents] : network.tensors()) {
      const std::size_t begin = end;
      end += std::accumulate(extents.begin(), extents.end(), std::size_t{1}, std::multiplies());
      const float *own = grads.data() + begin;
      const double norm = std::sqrt(std::inner_product(own, own + (end - begin), own, 0.0));
      const auto loss_at = [&](double distance) {
        std::vector<float> moved = params;
        for (std::size_t i = begin; i < end; ++i) moved[i] += distance * grads[i] / norm;
        return network.gradient(moved, data, batch, unused);
      };
      EXPECT_NEAR((loss_at(1e-3) - loss_at(-1e-3)) / 2e-3, norm, 0.01 * norm) << name;
    }
    EXPECT_EQ(end, network.size());
  }
}

}  // namespace
}  // namespace fashion
