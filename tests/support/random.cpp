#include "support/random.hpp"

#include <map>
#include <random>
#include <tuple>

namespace optstep::test {

std::vector<float> random_floats(size_t n, uint64_t seed, double low, double high) {
  std::mt19937_64 engine(seed);
  std::vector<float> values(n);
  for (float &value : values) {
    const double unit = static_cast<double>(engine() >> 11) * 0x1p-53;
    value = static_cast<float>(low + (high - low) * unit);
  }
  return values;
}

std::vector<double> random_doubles(size_t n, uint64_t seed, double low, double high) {
  const std::vector<float> values = random_floats(n, seed, low, high);
  return {values.begin(), values.end()};
}

const std::vector<double> &kept_doubles(size_t n, uint64_t seed, double low, double high) {
  static std::map<std::tuple<size_t, uint64_t, double, double>, std::vector<double>> kept;
  std::vector<double> &values = kept[{n, seed, low, high}];
  if (values.empty()) values = random_doubles(n, seed, low, high);
  return values;
}

}  // namespace optstep::test
