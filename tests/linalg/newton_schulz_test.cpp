#include <array>
#include <utility>

#include "linalg/everywhere.hpp"
#include "linalg/newton_schulz.hpp"

namespace optstep::test {
namespace {

using linalg::Iteration;
using linalg::Quintic;

constexpr Quintic kMuon{3.4445, -4.775, 2.0315};

Dense<> plain_iteration(Dense<> x, const Iteration &iteration) {
  if (x.rows > x.columns) return transposed(plain_iteration(transposed(x), iteration));
  x = 1 / norm(x) * x;
  for (int step = 0; step < iteration.steps; ++step) {
    const auto [a, b, c] = iteration.at(step);
    const Dense<> g = x * transposed(x);
    x = a * x + (b * g + c * (g * g)) * x;
  }
  return x;
}

template <class T>
std::vector<Dense<>> iterate(const Dense<> &start, const Iteration &iteration) {
  return results_everywhere<T>([&](const linalg::Algebra<T> &algebra) {
    Dense<T> x = start.as<T>();
    with_scratch(
        [&](linalg::Scratch &scratch) {
          return linalg::NewtonSchulz<T>(x.rows, x.columns, scratch);
        },
        [&](const auto &room) {
          room.orthogonalize(algebra, iteration, view(x), 1 / norm(start));
        });
    return x;
  });
}

template <class T>
double relative_error(const Dense<> &start, const Iteration &iteration) {
  const Dense<> expected = plain_iteration(start, iteration);
  double worst = 0;
  for (const Dense<> &x : iterate<T>(start, iteration)) {
    const double error = distance(x, expected) / norm(expected);
    if (!(error <= worst)) worst = error;
  }
  return worst;
}

// Singular values that fall evenly, on a log scale, from 1 to `last`.
Dense<> with_decay(size_t rows, size_t columns, double last) {
  const size_t n = std::min(rows, columns);
  constexpr Quintic kConverging{1.875, -1.25, 0.375};
  const Dense<> u = plain_iteration(random_matrix(rows, n, 1), {kConverging, 16, false});
  const Dense<> v = plain_iteration(random_matrix(n, columns, 2), {kConverging, 16, false});
  return u * tabulate(n, columns,
                      [&](size_t i, size_t j) { return std::pow(last, 1.0 * i / n) * v(i, j); });
}

constexpr std::array<std::pair<size_t, size_t>, 8> kShapes{
    {{1, 1}, {1, 300}, {300, 1}, {5, 3}, {16, 64}, {67, 67}, {40, 531}, {290, 97}}};

TEST(NewtonSchulz, MatchesThePlainIteration) {
  for (const auto &[rows, columns] : kShapes) {
    for (const double last : {1.0, 0.01}) {
      SCOPED_TRACE(testing::Message() << rows << " x " << columns << ", decaying to " << last);
      const Dense<> x = with_decay(rows, columns, last);
      for (const int steps : {1, 5}) {
        EXPECT_LT(relative_error<double>(x, {kMuon, steps, true}), 1e-12);
        EXPECT_LT(relative_error<float>(x, {kMuon, steps, false}), 1e-4);
        EXPECT_LT(relative_error<float>(x, {kMuon, steps, true}), 0.04);
      }
    }
  }
}

// torch, which keeps X in bf16, is off by about 110% at rank 1 and 30% at rank 8.
TEST(NewtonSchulz, KeepsRoundingNoiseOutOfAMatrixOfLowRank) {
  for (const size_t rank : {1, 8}) {
    for (const size_t columns : {96, 384}) {
      const Dense<> x = random_matrix(96, rank, 1) * random_matrix(rank, columns, 2);
      EXPECT_LT(relative_error<float>(x, {kMuon, 5, true}), 0.05) << rank << " " << columns;
    }
  }
}

// Equal elements have equal rounding errors, which add up where others would cancel.
TEST(NewtonSchulz, DoesNotDivergeOnConstantBlocks) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    const size_t rank = 1 + seed % 3;
    const Dense<> blocks = random_matrix(rank, rank, seed);
    const Dense<> x =
        tabulate(32, 64, [&](size_t i, size_t j) { return blocks(i % rank, j % rank); });
    for (const bool is_polar_express : {false, true}) {
      for (const Dense<> &result : iterate<float>(x, {kMuon, 7, true, is_polar_express})) {
        EXPECT_LT(norm(result), 1.25 * std::sqrt(rank)) << seed;
      }
    }
  }
}

}  // namespace
}  // namespace optstep::test
