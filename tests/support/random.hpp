// Seeded inputs. The standard's distributions differ between libraries; these do not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace optstep::test {

// Uniform between `low` and `high`. Both give the same values, each exact in float.
std::vector<float> random_floats(size_t n, uint64_t seed, double low = -1, double high = 1);
std::vector<double> random_doubles(size_t n, uint64_t seed, double low = -1, double high = 1);

// The same, drawn once: for sweeps in which drawing would take longer than the steps.
const std::vector<double> &kept_doubles(size_t n, uint64_t seed, double low = -1, double high = 1);

}  // namespace optstep::test
