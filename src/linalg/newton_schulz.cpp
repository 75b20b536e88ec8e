// Let X be wide (a tall matrix is read as its transpose), G = X X^T and P = a I + b G + c G^2.
// A step takes X to P X, hence G to P G P. So several "Gram steps" can run on the small matrix G
// alone, and X be multiplied once by the product of their P. All of these small matrices are
// polynomials in the first G: they are symmetric and commute, so half of each product is enough.
//
// Every matrix is held at full precision, and rounded to bf16 only as it is packed for a product.
#include "linalg/newton_schulz.hpp"

#include <algorithm>
#include <cmath>

namespace optstep::linalg {
namespace {

// A Gram step trades the two products with X for three small ones.
bool gram_steps_pay(std::size_t n, std::size_t length) { return 2 * length >= 3 * n; }

// How many steps from `first` may run on one G before it is computed afresh from X.
//
// The product of their P multiplies small singular values by the product of their a, and its
// rounding error, which is in proportion to that, falls on the largest singular value too. That
// value is at most the root of G's Frobenius norm, and no usual iteration takes it past 2. In bf16
// the limit allows three of Muon's steps at first, unless one direction dominates, and then two.
// In float it allows three at any time, and five if hundreds of singular values are of one size.
int accurate_steps(const Iteration &iteration, int first, double gram_norm, bool in_bf16) {
  const double limit = in_bf16 ? 30 : 122;
  const int most = std::min(iteration.steps - first, in_bf16 ? 3 : 5);
  double error = std::min(std::sqrt(gram_norm), 2.0) * std::abs(iteration.at(first).a);
  int steps = 1;
  for (; steps < most; ++steps) {
    error *= std::abs(iteration.at(first + steps).a);
    if (!(error <= limit)) break;
  }
  return steps;
}

// The largest size that a step gives a singular value of at most `limit`.
double largest_image(const Quintic &q, double limit) {
  const auto size_at = [&](double square) {
    return std::abs(q.a + square * (q.b + square * q.c)) * std::sqrt(square);
  };
  // The turning points are where a + 3 b s + 5 c s^2 is 0, with s = x^2. This form allows c = 0.
  const double root = std::sqrt(9 * q.b * q.b - 20 * q.a * q.c);
  const double pivot = -(3 * q.b + std::copysign(root, q.b)) / 2;
  double largest = size_at(limit * limit);
  for (const double square : {q.a / pivot, pivot / (5 * q.c)}) {
    if (square > 0 && square < limit * limit) largest = std::max(largest, size_at(square));
  }
  return largest;
}

}  // namespace

bool stays_bounded(const Iteration &iteration, double error) {
  constexpr double kRunaway = 1e4;
  double limit = 1;
  for (int step = 0; step < iteration.steps && limit < kRunaway; ++step)
    limit = largest_image(iteration.at(step), limit * (1 + error));
  return limit < kRunaway;
}

template <class T>
class NewtonSchulz<T>::Run {
 public:
  Run(const NewtonSchulz &room, const Algebra<T> &algebra, const Iteration &iteration)
      : room_(room),
        algebra_(algebra),
        iteration_(iteration),
        in_bf16_(iteration.in_bf16 && std::is_same_v<T, float>) {}

  // Takes one or more steps from step `first` and scale * x, and returns how many.
  int advance(const Matrix<T> &x, T scale, int first) const {
    const bool is_tall = x.rows > x.columns;
    const Packing<T> packing{.to_bf16 = in_bf16_, .scale = scale};
    const Factor<T> wide =
        algebra_.pack(is_tall ? columns_of(x) : rows_of(x), room_.packed_, packing);
    algebra_.multiply({.left = wide, .right = wide, .out = room_.gram_, .is_symmetric = true});

    const int steps =
        may_take_gram_steps() ? accurate_steps(iteration_, first, gram_norm(), in_bf16_) : 1;
    const Multiplier p = multiplier_of(first, steps);

    const Factor<T> tall =
        algebra_.pack(is_tall ? rows_of(x) : columns_of(x), room_.packed_, packing);
    algebra_.multiply({.left = is_tall ? tall : p.rest,
                       .right = is_tall ? p.rest : tall,
                       .out = x,
                       .beta = p.mean * scale,
                       .addend = x.data});
    return steps;
  }

 private:
  // A symmetric matrix as mean I + rest, where `mean` is that of its diagonal. Only the rest is
  // rounded, and it is about 0 along any direction that X lacks. So rounding noise does not grow
  // there, as it does a hundredfold if X itself is kept in bf16.
  struct Multiplier {
    T mean;
    Factor<T> rest;
  };

  // In bf16, Gram steps can carry a singular value to where the iteration diverges. They need a
  // margin of 4% (Muon has 5%, Polar Express 1%), and a G large enough for their errors to cancel.
  [[nodiscard]] bool may_take_gram_steps() const {
    if (!room_.takes_gram_steps_ || !in_bf16_) return room_.takes_gram_steps_;
    return room_.gram_.rows >= 32 && !iteration_.is_polar_express &&
           stays_bounded(iteration_, 0.04);
  }

  [[nodiscard]] double gram_norm() const {
    const Matrix<T> &g = room_.gram_;
    double squares = 0;
    for (std::size_t i = 0; i < g.rows; ++i) {
      squares += 2.0 * algebra_.routines.dot(g.row(i), g.row(i), i) + g(i, i) * g(i, i);
    }
    return std::sqrt(squares);
  }

  // What these steps multiply X by. G is overwritten.
  [[nodiscard]] Multiplier multiplier_of(int first, int steps) const {
    const Matrix<T> &g = room_.gram_;
    if (steps == 1) return polynomial(iteration_.at(first), pack(g), g);
    for (int step = 0; step < steps; ++step) {
      const Factor<T> packed_g = pack(g);
      const Multiplier p = polynomial(iteration_.at(first + step), packed_g,
                                      step == 0 ? room_.total_ : room_.polynomial_);
      if (step + 1 < steps) {
        multiply(p, packed_g, g);
        multiply(p, pack(g), g);
      }
      if (step > 0) multiply(p, pack(room_.total_), room_.total_);
    }
    return split(room_.total_);
  }

  // out = a I + b G + c G^2
  [[nodiscard]] Multiplier polynomial(const Quintic &quintic, const Factor<T> &packed_g,
                                      const Matrix<T> &out) const {
    algebra_.multiply({.left = packed_g,
                       .right = packed_g,
                       .out = out,
                       .alpha = static_cast<T>(quintic.c),
                       .beta = static_cast<T>(quintic.b),
                       .addend = room_.gram_.data,
                       .is_symmetric = true});
    for (std::size_t i = 0; i < out.rows; ++i) out(i, i) += static_cast<T>(quintic.a);
    return split(out);
  }

  // m = P m, for an m that commutes with P.
  void multiply(const Multiplier &p, const Factor<T> &packed_m, const Matrix<T> &m) const {
    algebra_.multiply({.left = p.rest,
                       .right = packed_m,
                       .out = m,
                       .beta = p.mean,
                       .addend = m.data,
                       .is_symmetric = true});
  }

  [[nodiscard]] Factor<T> pack(const Matrix<T> &m) const {
    return algebra_.pack(symmetric(m), room_.packed_, {.to_bf16 = in_bf16_});
  }

  [[nodiscard]] Multiplier split(const Matrix<T> &m) const {
    double trace = 0;
    for (std::size_t i = 0; i < m.rows; ++i) trace += m(i, i);
    const auto mean = static_cast<T>(trace / m.rows);
    return {mean, algebra_.pack(symmetric(m), room_.packed_multiplier_,
                                {.to_bf16 = in_bf16_, .shift = mean})};
  }

  const NewtonSchulz &room_;
  const Algebra<T> &algebra_;
  const Iteration &iteration_;
  bool in_bf16_;
};

template <class T>
NewtonSchulz<T>::NewtonSchulz(std::size_t rows, std::size_t columns, Scratch &scratch) {
  const auto [n, length] = std::minmax(rows, columns);
  takes_gram_steps_ = gram_steps_pay(n, length);
  packed_ = take_packed<T>(scratch, n, length);
  packed_multiplier_ = take_packed<T>(scratch, n, n);
  gram_ = scratch.take_matrix<T>(n, n);
  if (takes_gram_steps_) {
    polynomial_ = scratch.take_matrix<T>(n, n);
    total_ = scratch.take_matrix<T>(n, n);
  }
}

template <class T>
void NewtonSchulz<T>::orthogonalize(const Algebra<T> &algebra, const Iteration &iteration,
                                    const Matrix<T> &x, T scale) const {
  const Run run(*this, algebra, iteration);
  for (int step = 0; step < iteration.steps;) step += run.advance(x, step == 0 ? scale : 1, step);
}

template class NewtonSchulz<float>;
template class NewtonSchulz<double>;

}  // namespace optstep::linalg
