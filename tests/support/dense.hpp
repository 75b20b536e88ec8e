// Plain matrices, for references.
#pragma once

#include <cmath>
#include <vector>

#include "support/random.hpp"

namespace optstep::test {

template <class T = double>
struct Dense {
  size_t rows = 0;
  size_t columns = 0;
  std::vector<T> values = std::vector<T>(rows * columns);

  T &operator()(size_t i, size_t j) { return values[i * columns + j]; }
  T operator()(size_t i, size_t j) const { return values[i * columns + j]; }

  template <class To>
  Dense<To> as() const {
    return {rows, columns, {values.begin(), values.end()}};
  }
};

template <class Element>
Dense<> tabulate(size_t rows, size_t columns, Element element) {
  Dense<> m{rows, columns};
  for (size_t i = 0; i < rows * columns; ++i) m.values[i] = element(i / columns, i % columns);
  return m;
}

inline Dense<> random_matrix(size_t rows, size_t columns, uint64_t seed) {
  return {rows, columns, random_doubles(rows * columns, seed)};
}

inline Dense<> identity(size_t n) {
  return tabulate(n, n, [](size_t i, size_t j) { return i == j ? 1 : 0; });
}

inline Dense<> transposed(const Dense<> &m) {
  return tabulate(m.columns, m.rows, [&](size_t i, size_t j) { return m(j, i); });
}

inline Dense<> operator*(const Dense<> &a, const Dense<> &b) {
  Dense<> c{a.rows, b.columns};
  for (size_t i = 0; i < a.rows; ++i) {
    for (size_t k = 0; k < a.columns; ++k) {
      for (size_t j = 0; j < b.columns; ++j) c(i, j) += a(i, k) * b(k, j);
    }
  }
  return c;
}

inline Dense<> operator*(double scale, Dense<> m) {
  for (double &x : m.values) x *= scale;
  return m;
}

inline Dense<> operator+(Dense<> a, const Dense<> &b) {
  for (size_t i = 0; i < a.values.size(); ++i) a.values[i] += b.values[i];
  return a;
}

inline double norm(const Dense<> &m) {
  double squares = 0;
  for (const double x : m.values) squares += x * x;
  return std::sqrt(squares);
}

inline double distance(const Dense<> &a, const Dense<> &b) { return norm(a + -1 * b); }

}  // namespace optstep::test
