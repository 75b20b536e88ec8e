#include <array>
#include <limits>

#include "linalg/everywhere.hpp"

namespace optstep::test {
namespace {

using linalg::Algebra;
using linalg::Factor;

enum class Form { in_place, packed, bf16 };

// Rows, columns and depth: around a tile, a panel, a block of the depth and a piece of the cache.
constexpr std::array<std::array<size_t, 3>, 10> kProductShapes{{{1, 1, 1},
                                                                {1, 70, 3},
                                                                {70, 1, 2},
                                                                {8, 48, 16},
                                                                {17, 49, 33},
                                                                {24, 64, 257},
                                                                {31, 15, 513},
                                                                {5, 9, 1100},
                                                                {203, 150, 301},
                                                                {41, 790, 270}}};

double nearest_bf16(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, 8)), exponent - 8);
}

Dense<> rounded(Dense<> m, Form form) {
  if (form == Form::bf16) std::ranges::transform(m.values, m.values.begin(), nearest_bf16);
  return m;
}

template <class T>
void expect_close(const std::vector<Dense<>> &results, const Dense<> &expected) {
  for (const Dense<> &result : results) {
    EXPECT_LE(distance(result, expected), 8 * std::numeric_limits<T>::epsilon() * norm(expected));
  }
}

// out = -0.5 left right^T + 3 out, where `left` and `right` may lie in either way.
template <class T>
void multiply(const Algebra<T> &algebra, Form form, Factor<T> left, Factor<T> right, Dense<T> &out,
              bool is_symmetric) {
  with_scratch(
      [&](linalg::Scratch &scratch) {
        return std::array{linalg::take_packed<T>(scratch, left.count, left.depth),
                          linalg::take_packed<T>(scratch, right.count, right.depth)};
      },
      [&](std::array<T *, 2> room) {
        const linalg::Packing<T> packing{.to_bf16 = form == Form::bf16};
        algebra.multiply({form == Form::in_place ? left : algebra.pack(left, room[0], packing),
                          algebra.pack(right, room[1], packing), view(out), -0.5, 3,
                          out.values.data(), is_symmetric});
      });
}

template <class T>
void check_products(Form form) {
  for (const auto &[rows, columns, depth] : kProductShapes) {
    SCOPED_TRACE(testing::Message() << rows << " x " << columns << " x " << depth);
    const Dense<> a = random_matrix(rows, depth, 1);
    const Dense<> b = random_matrix(columns, depth, 2);
    const Dense<> c = random_matrix(rows, columns, 3);
    const Dense<> expected = -0.5 * (rounded(a, form) * transposed(rounded(b, form))) + 3 * c;
    for (const bool by_rows : {true, false}) {
      Dense<T> left = (by_rows ? a : transposed(a)).as<T>();
      Dense<T> right = (by_rows ? transposed(b) : b).as<T>();
      const auto results = results_everywhere<T>([&](const Algebra<T> &algebra) {
        Dense<T> out = c.as<T>();
        multiply(algebra, form, by_rows ? rows_of(view(left)) : columns_of(view(left)),
                 by_rows ? columns_of(view(right)) : rows_of(view(right)), out, false);
        return out;
      });
      expect_close<T>(results, expected);
    }
  }
}

template <class T>
void check_triangles(Form form) {
  for (const size_t n : {1, 7, 16, 50, 290}) {
    SCOPED_TRACE(n);
    const Dense<> c = random_matrix(n, n, 1);
    const Dense<> a = tabulate(n, n, [&](size_t i, size_t j) { return i < j ? c(j, i) : c(i, j); });
    const Dense<> full = -0.5 * (rounded(a, form) * rounded(a, form)) + 3 * c;
    Dense<T> lower =
        tabulate(n, n, [&](size_t i, size_t j) { return i < j ? NAN : a(i, j); }).template as<T>();
    const auto results = results_everywhere<T>([&](const Algebra<T> &algebra) {
      Dense<T> out = c.as<T>();
      multiply(algebra, form, symmetric(view(lower)), symmetric(view(lower)), out, true);
      return out;
    });
    expect_close<T>(
        results, tabulate(n, n, [&](size_t i, size_t j) { return i < j ? c(i, j) : full(i, j); }));
  }
}

TEST(Product, MatchesPlainLoopsForAnyShapeAndLayout) {
  for (const Form form : {Form::in_place, Form::packed}) {
    check_products<float>(form);
    check_products<double>(form);
  }
}

TEST(Product, RoundsFactorsToBf16AndSumsInFloat) { check_products<float>(Form::bf16); }

TEST(Product, ReadsAndWritesOnlyTheLowerTriangleOfSymmetricMatrices) {
  for (const Form form : {Form::in_place, Form::packed}) {
    check_triangles<float>(form);
    check_triangles<double>(form);
  }
  check_triangles<float>(Form::bf16);
}

}  // namespace
}  // namespace optstep::test
