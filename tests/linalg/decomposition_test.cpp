#include <limits>
#include <map>
#include <string>

#include "linalg/eigenvectors.hpp"
#include "linalg/everywhere.hpp"
#include "linalg/householder.hpp"

namespace optstep::test {
namespace {

using linalg::Algebra;

// Symmetric, with a norm of about 1 or less.
std::map<std::string, Dense<>> matrices(size_t n) {
  const auto gram = [](const Dense<> &x) { return 1 / (norm(x) * norm(x)) * (x * transposed(x)); };
  const Dense<> noise = random_matrix(n, n, 1);
  const auto graded = [&](size_t i, size_t j) {
    return std::pow(1e-15, 1.0 * i / n) * noise(i, j);
  };
  return {{"full rank", gram(noise)},
          {"indefinite", 1.0 / n * (noise + transposed(noise))},
          {"rank 1", gram(random_matrix(n, 1, 2))},
          {"rank n / 3", gram(random_matrix(n, n / 3 + 1, 3))},
          {"graded", gram(tabulate(n, n, graded))},
          {"constant", tabulate(n, n, [&](size_t, size_t) { return 1.0 / n; })},
          {"identity", 1 / std::sqrt(n) * identity(n)},
          {"zero", Dense<>{n, n}}};
}

// Calls check(matrix, q, tolerance) for the rows q that Solver makes of each matrix, at any scale.
template <class T, template <class> class Solver, class Solve, class Check>
void check_bases(Solve solve, Check check) {
  for (const size_t n : {1, 2, 3, 16, 33, 70, 161}) {
    const double tolerance = 16 * std::sqrt(n) * std::numeric_limits<T>::epsilon();
    for (const auto &entry : matrices(n)) {
      for (const double scale : {1.0, 0x1p120, 0x1p-80}) {
        if (scale != 1 && n != 33) continue;
        SCOPED_TRACE(testing::Message() << entry.first << ", n = " << n << ", times " << scale);
        const auto compute = [&](const Algebra<T> &algebra) {
          Dense<T> a = (scale * entry.second).template as<T>();
          Dense<T> q{n, n};
          with_scratch(
              [&](linalg::Scratch &scratch) { return Solver<T>(n, scratch); },
              [&](const Solver<T> &solver) { (solver.*solve)(algebra, view(a), view(q)); });
          return q;
        };
        for (const Dense<> &q : results_everywhere<T>(compute)) {
          EXPECT_LE(distance(q * transposed(q), identity(n)), std::sqrt(n) * tolerance);
          check(entry.second, q, tolerance);
        }
      }
    }
  }
}

void expect_triangular(const Dense<> &a, const Dense<> &q, double tolerance) {
  const Dense<> r = a * transposed(q);
  const auto above = [&](size_t i, size_t j) { return i < j ? r(i, j) : 0; };
  EXPECT_LE(norm(tabulate(r.rows, r.rows, above)), tolerance);
}

void expect_diagonal_and_descending(const Dense<> &a, const Dense<> &q, double tolerance) {
  const Dense<> d = q * a * transposed(q);
  const auto beside = [&](size_t i, size_t j) { return i != j ? d(i, j) : 0; };
  EXPECT_LE(norm(tabulate(d.rows, d.rows, beside)), tolerance);
  for (size_t i = 1; i < d.rows; ++i) EXPECT_LE(d(i, i), d(i - 1, i - 1) + tolerance);
}

TEST(Householder, OrthonormalizesRowsOfAnyRankAndScale) {
  using linalg::Householder;
  check_bases<float, Householder>(&Householder<float>::orthonormalize, expect_triangular);
  check_bases<double, Householder>(&Householder<double>::orthonormalize, expect_triangular);
}

TEST(Eigenvectors, DiagonalizeAMatrixOfAnyRankAndScale) {
  using linalg::Eigenvectors;
  check_bases<float, Eigenvectors>(&Eigenvectors<float>::compute, expect_diagonal_and_descending);
  check_bases<double, Eigenvectors>(&Eigenvectors<double>::compute, expect_diagonal_and_descending);
}

TEST(Eigenvectors, AreSortedWithTiesInOrderAndNanLast) {
  const std::vector<double> values{1, NAN, 3, 1, -2};
  std::vector<size_t> order(values.size());
  linalg::sort_descending(values.data(), order);
  EXPECT_EQ(order, (std::vector<size_t>{2, 0, 3, 4, 1}));
}

}  // namespace
}  // namespace optstep::test
