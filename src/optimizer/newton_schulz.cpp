// Let X be wide (a tall matrix is read as its transpose), G = X X^T and P = a I + b G + c G^2.
// A step takes X to P X, hence G to P G P. So several steps can run on the small matrix G alone,
// and X be multiplied once by the product of their P. All of these small matrices are polynomials
// in the first G: they are symmetric and commute, so only half of each product is computed.
#include "optimizer/newton_schulz.hpp"

#include <algorithm>
#include <cfenv>
#include <utility>

#include "optimizer/blas.hpp"

namespace optstep {
namespace {

// Rows in a strip of a symmetric product. Taller strips compute more of the redundant triangle;
// shorter ones make the BLAS pack the right factor more often.
constexpr std::size_t kStripRows = 96;

// The multiply-adds that repay one more thread.
constexpr double kWorkPerThread = 1 << 19;

// OpenBLAS has buffers for a limited number of callers at once.
constexpr int kMaxThreads = 64;

// Each step on G alone multiplies the rounding error of its small eigenvalues by a^2, so G is
// computed afresh from X after this many.
constexpr int kMaxStepsOnGram = 5;

std::size_t divide_up(std::size_t size, std::size_t divisor) {
  return (size + divisor - 1) / divisor;
}

// Steps on G alone save two products with X for three small ones.
bool gram_steps_pay(std::size_t small, std::size_t large) { return 2 * large >= 3 * small; }

// Calls task(0) to task(count - 1), all in the caller's floating-point mode.
template <class Task>
void run_tasks(std::size_t count, int threads, const Task &task) {
  if (threads == 1 || count == 1) {
    for (std::size_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::fenv_t callers_mode;
  std::fegetenv(&callers_mode);
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
#endif
  {
    std::fenv_t own_mode;
    std::fegetenv(&own_mode);
    std::fesetenv(&callers_mode);
#ifdef _OPENMP
#pragma omp for schedule(dynamic) nowait
#endif
    for (std::size_t i = 0; i < count; ++i) task(i);
    std::fesetenv(&own_mode);
  }
}

// The products of the iteration on a matrix of one shape. Small matrices are n x n.
template <class T>
class Products {
 public:
  Products(std::size_t rows, std::size_t columns, int threads)
      : n_(std::min(rows, columns)),
        length_(std::max(rows, columns)),
        tall_(rows > columns),
        threads_(std::min(threads, kMaxThreads)) {}

  // out = X X^T
  void gram(const T *x, T *out) const {
    const Factor<T> wide{x, tall_ ? n_ : length_, tall_};
    symmetric(
        wide, wide.transpose(), length_, out, [](std::size_t, std::size_t) {}, 1, 0);
  }

  // out = left right, for symmetric matrices that commute.
  void multiply(const T *left, const T *right, T *out) const {
    symmetric(
        {left, n_, true}, {right, n_}, n_, out, [](std::size_t, std::size_t) {}, 1, 0);
  }

  // out = a I + b G + c G^2
  void polynomial(const NewtonSchulz &iteration, const T *g, T *out) const {
    const auto a = static_cast<T>(iteration.a);
    const auto b = static_cast<T>(iteration.b);
    const auto fill = [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        for (std::size_t j = 0; j < end; ++j) out[i * n_ + j] = b * g[i * n_ + j];
        out[i * n_ + i] += a;
      }
    };
    symmetric({g, n_, true}, {g, n_}, n_, out, fill, static_cast<T>(iteration.c), 1);
  }

  // out = P X
  void apply(const T *p, const T *x, T *out) const {
    const int threads = threads_for(length_);
    const std::size_t panel = divide_up(length_, threads);
    run_tasks(divide_up(length_, panel), threads, [&](std::size_t task) {
      const std::size_t begin = task * panel;
      const std::size_t size = std::min(panel, length_ - begin);
      const Factor<T> factor{p, n_, true};
      if (tall_) {
        gemm<T>(size, n_, n_, 1, {x + begin * n_, n_}, factor, 0, out + begin * n_, n_);
      } else {
        gemm<T>(n_, size, n_, 1, factor, {x + begin, length_}, 0, out + begin, length_);
      }
    });
  }

 private:
  [[nodiscard]] int threads_for(std::size_t depth) const {
    const double work = static_cast<double>(n_ * n_) * static_cast<double>(depth);
    return static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, threads_));
  }

  template <class Fill>
  void symmetric(Factor<T> left, Factor<T> right, std::size_t depth, T *out, const Fill &fill,
                 T alpha, T beta) const {
    const std::size_t strips = divide_up(n_, kStripRows);
    run_tasks(strips, threads_for(depth), [&](std::size_t task) {
      const std::size_t begin = (strips - 1 - task) * kStripRows;
      const std::size_t end = std::min(begin + kStripRows, n_);
      fill(begin, end);
      gemm(end - begin, end, depth, alpha, left.from_row(begin), right, beta, out + begin * n_, n_);
      mirror(out, begin, end);
    });
  }

  void mirror(T *matrix, std::size_t begin, std::size_t end) const {
    for (std::size_t j = 0; j < end; ++j) {
      for (std::size_t i = std::max(begin, j + 1); i < end; ++i)
        matrix[j * n_ + i] = matrix[i * n_ + j];
    }
  }

  std::size_t n_;
  std::size_t length_;
  bool tall_;
  int threads_;
};

}  // namespace

std::size_t newton_schulz_workspace(std::size_t rows, std::size_t columns) {
  const auto [n, length] = std::minmax(rows, columns);
  return rows * columns + (gram_steps_pay(n, length) ? 4 : 2) * n * n;
}

template <class T>
T *orthogonalize(const NewtonSchulz &iteration, T *x, std::size_t rows, std::size_t columns,
                 T *workspace, int threads) {
  const auto [n, length] = std::minmax(rows, columns);
  if (n == 0) return x;
  const SerialBlas serial;
  const Products<T> products(rows, columns, threads);
  const int steps_on_gram = gram_steps_pay(n, length) ? kMaxStepsOnGram : 1;
  T *next_x = workspace;
  T *g = next_x + rows * columns;
  for (int left = iteration.steps; left > 0; left -= steps_on_gram) {
    T *total = g + n * n;
    products.gram(x, g);
    products.polynomial(iteration, g, total);
    const T *p = total;
    for (int step = 1; step < std::min(left, steps_on_gram); ++step) {
      T *latest = g + 2 * n * n;
      T *spare = total == g + n * n ? g + 3 * n * n : g + n * n;
      products.multiply(g, p, spare);
      products.multiply(p, spare, g);
      products.polynomial(iteration, g, latest);
      products.multiply(total, latest, spare);
      total = spare;
      p = latest;
    }
    products.apply(total, x, next_x);
    std::swap(x, next_x);
  }
  return x;
}

template float *orthogonalize(const NewtonSchulz &, float *, std::size_t, std::size_t, float *,
                              int);
template double *orthogonalize(const NewtonSchulz &, double *, std::size_t, std::size_t, double *,
                               int);

}  // namespace optstep
