// The ring of an L-BFGS history, and the recursion on its inner products. No vector is read here.
#pragma once

#include <cstddef>
#include <span>

namespace optstep::schemes {

// The products of one pair with the gradient and with the newest change of the gradient.
struct PairProducts {
  double s_g, s_y, y_g, y_y;
};

// The multiples of one pair's vectors in the direction.
struct PairWeights {
  double s, y;
};

// Spans of PairProducts and PairWeights go by age, oldest first.
struct Pairs {
  std::size_t capacity;
  std::size_t count;
  std::size_t oldest;
  double *step_products;  // as History has them
  double *change_products;

  [[nodiscard]] std::size_t place(std::size_t age) const {
    return oldest + age < capacity ? oldest + age : oldest + age - capacity;
  }

  // Makes a place for a newest pair, at the cost of the oldest if the ring is full.
  void push();
  // Keeps the newest pair's products, and returns its s.y / y.y. If rounding has left that no
  // positive number, it drops the pair and returns 0.
  double record(std::span<const PairProducts> products);
  // The direction is -scale g, and these multiples of the pairs.
  void solve(std::span<const PairProducts> products, double scale,
             std::span<PairWeights> weights) const;
};

}  // namespace optstep::schemes
