// Let X be wide (a tall matrix is read as its transpose), G = X X^T and P = a I + b G + c G^2.
// A step takes X to P X, hence G to P G P. So several steps can run on the small matrix G alone,
// and X be multiplied once by the product of their P. All of these small matrices are polynomials
// in the first G: they are symmetric and commute, so only half of each product is computed.
#include "linalg/newton_schulz.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "linalg/blas.hpp"
#include "platform/team.hpp"

namespace optstep {
namespace {

// The multiply-adds that repay one more thread.
constexpr double kWorkPerThread = 1 << 19;

// OpenBLAS has buffers for a limited number of callers at once.
constexpr int kMaxThreads = 64;

// Threads divide a small matrix, and mirror it, in groups of this many rows: whole cache lines.
constexpr std::size_t kGroupRows = 16;

// Where syrk does not apply, a triangle is covered by strips of this height. Taller ones compute
// more above the diagonal; shorter ones make the BLAS pack the right factor more often.
constexpr std::size_t kStripRows = 96;

// A step on G alone trades the two products with X for three small ones.
bool gram_steps_pay(std::size_t n, std::size_t length) { return 2 * length >= 3 * n; }

// How many steps may run on G before it is computed afresh from X. Its rounding error is in
// proportion to its norm, and each step multiplies the error of its small eigenvalues by a^2. With
// Muon's coefficients three steps lose about as much as rounding X does. Five do if the norm is
// under 1/16, which takes hundreds of singular values of similar size.
template <class T>
int accurate_gram_steps(const T *g, std::size_t n) {
  const T norm = std::sqrt(std::transform_reduce(g, g + n * n, g, T{0}));
  return 16 * norm < 1 ? 5 : 3;
}

// Calls task(0) to task(count - 1), each on a thread of its own.
template <class Task>
void run_tasks(const Team &team, int count, const Task &task) {
  team.share(count, count * Team::kMinShare, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) task(static_cast<int>(i));
  });
}

// Copies rows [begin, end) of the lower triangle of an n x n matrix to the upper.
template <class T>
void mirror(T *matrix, std::size_t n, std::size_t begin, std::size_t end) {
  for (std::size_t top = begin; top < end; top += kGroupRows) {
    const std::size_t bottom = std::min(top + kGroupRows, end);
    // Gathering a whole group's column first lets it be stored as vectors.
    const std::size_t gathered = bottom - top == kGroupRows ? top : 0;
    for (std::size_t j = 0; j < gathered; ++j) {
      std::array<T, kGroupRows> column;
      for (std::size_t i = 0; i < kGroupRows; ++i) column[i] = matrix[(top + i) * n + j];
      std::ranges::copy(column, matrix + j * n + top);
    }
    for (std::size_t i = top; i < bottom; ++i) {
      for (std::size_t j = gathered; j < i; ++j) matrix[j * n + i] = matrix[i * n + j];
    }
  }
}

// The products of the iteration, for X of one shape. Every other matrix is n x n and symmetric.
// No output may overlap an input. One factor of each product is passed as transposed, because
// OpenBLAS's kernel for small untransposed factors allocates.
template <class T>
class Products {
 public:
  Products(std::size_t rows, std::size_t columns, int threads)
      : n_(std::min(rows, columns)),
        length_(std::max(rows, columns)),
        tall_(rows > columns),
        threads_(std::min(threads, kMaxThreads)),
        team_(threads) {}

  // out = X X^T
  void gram(const T *x, T *out) const {
    const Factor<T> wide{x, tall_ ? n_ : length_, tall_};
    fill_symmetric(out, length_, [&](std::size_t begin, std::size_t end) {
      square_band(begin, end, length_, 1, wide, 0, out);
    });
  }

  // out = a I + b G + c G^2
  void polynomial(const NewtonSchulz &iteration, const T *g, T *out) const {
    const auto a = static_cast<T>(iteration.a);
    const auto b = static_cast<T>(iteration.b);
    fill_symmetric(out, n_, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        for (std::size_t j = 0; j <= i; ++j) out[i * n_ + j] = b * g[i * n_ + j];
        out[i * n_ + i] += a;
      }
      square_band(begin, end, n_, static_cast<T>(iteration.c), transposed(g), 1, out);
    });
  }

  // out = left right, for factors that commute.
  void multiply(const T *left, const T *right, T *out) const {
    fill_symmetric(out, n_, [&](std::size_t begin, std::size_t end) {
      for (std::size_t top = begin; top < end; top += kStripRows) {
        const std::size_t bottom = std::min(top + kStripRows, end);
        gemm<T>(bottom - top, bottom, n_, 1, transposed(left).from_row(top), {right, n_}, 0,
                out + top * n_, n_);
      }
    });
  }

  // out = P X
  void apply(const T *p, const T *x, T *out) const {
    const int panels = threads_for(length_);
    run_tasks(team_, panels, [&](int panel) {
      const std::size_t begin = length_ * panel / panels;
      const std::size_t size = length_ * (panel + 1) / panels - begin;
      if (tall_) {
        gemm<T>(size, n_, n_, 1, {x + begin * n_, n_}, transposed(p), 0, out + begin * n_, n_);
      } else {
        gemm<T>(n_, size, n_, 1, transposed(p), {x + begin, length_}, 0, out + begin, length_);
      }
    });
  }

 private:
  Factor<T> transposed(const T *matrix) const { return {matrix, n_, true}; }

  [[nodiscard]] int threads_for(std::size_t depth) const {
    const double work = static_cast<double>(n_ * n_) * static_cast<double>(depth);
    return static_cast<int>(std::clamp<double>(work / kWorkPerThread, 1, threads_));
  }

  // Gives each thread a band of rows with an equal share of the lower triangle to fill and mirror.
  template <class FillBand>
  void fill_symmetric(T *out, std::size_t depth, const FillBand &fill_band) const {
    const int bands = threads_for(depth);
    const auto first_row = [&](int band) {
      const double groups = std::sqrt(1.0 * band / bands) * static_cast<double>(n_) / kGroupRows;
      return band == bands ? n_ : std::min(n_, std::lround(groups) * kGroupRows);
    };
    run_tasks(team_, bands, [&](int band) {
      const std::size_t begin = first_row(band);
      const std::size_t end = first_row(band + 1);
      if (begin == end) return;
      fill_band(begin, end);
      mirror(out, n_, begin, end);
    });
  }

  // Rows [begin, end) of the lower triangle of out = alpha M M^T + beta out.
  void square_band(std::size_t begin, std::size_t end, std::size_t depth, T alpha, Factor<T> m,
                   T beta, T *out) const {
    const Factor<T> band = m.from_row(begin);
    T *const rows = out + begin * n_;
    if (begin > 0) gemm(end - begin, begin, depth, alpha, band, m.transpose(), beta, rows, n_);
    syrk(end - begin, depth, alpha, band, beta, rows + begin, n_);
  }

  std::size_t n_;
  std::size_t length_;
  bool tall_;
  int threads_;
  Team team_;
};

// Returns the matrix by which `steps` steps multiply X, given its G, which is overwritten. The
// result lies in the workspace: one small matrix for one step, three for more.
template <class T>
const T *multiplier(const NewtonSchulz &iteration, int steps, const Products<T> &products,
                    std::size_t n, T *g, T *workspace) {
  T *total = workspace;
  products.polynomial(iteration, g, total);
  if (steps == 1) return total;
  T *spare = workspace + n * n;
  T *p = workspace + 2 * n * n;
  for (int step = 1; step < steps; ++step) {
    const T *const previous = step == 1 ? total : p;
    products.multiply(g, previous, spare);
    products.multiply(previous, spare, g);
    products.polynomial(iteration, g, p);
    products.multiply(total, p, spare);
    std::swap(total, spare);
  }
  return total;
}

}  // namespace

std::size_t newton_schulz_workspace(std::size_t rows, std::size_t columns) {
  const auto [n, length] = std::minmax(rows, columns);
  return rows * columns + (gram_steps_pay(n, length) ? 3 : 1) * n * n;
}

template <class T>
T *orthogonalize(const NewtonSchulz &iteration, T *x, std::size_t rows, std::size_t columns,
                 T *workspace, int threads) {
  const auto [n, length] = std::minmax(rows, columns);
  if (n == 0) return x;
  const SerialBlas serial;
  const Products<T> products(rows, columns, threads);
  T *next_x = workspace;
  T *const small_matrices = workspace + rows * columns;
  for (int remaining = iteration.steps; remaining > 0;) {
    T *const g = next_x;  // G is spent before the next X is written
    products.gram(x, g);
    const int steps =
        std::min(remaining, gram_steps_pay(n, length) ? accurate_gram_steps(g, n) : 1);
    products.apply(multiplier(iteration, steps, products, n, g, small_matrices), x, next_x);
    std::swap(x, next_x);
    remaining -= steps;
  }
  return x;
}

template float *orthogonalize(const NewtonSchulz &, float *, std::size_t, std::size_t, float *,
                              int);
template double *orthogonalize(const NewtonSchulz &, double *, std::size_t, std::size_t, double *,
                               int);

}  // namespace optstep
