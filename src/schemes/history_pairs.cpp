#include "schemes/history_pairs.hpp"

#include <cmath>

namespace optstep::schemes {

void Pairs::push() {
  if (count < capacity) {
    ++count;
  } else {
    oldest = place(1);
  }
}

double Pairs::record(std::span<const PairProducts> products) {
  const std::size_t newest = place(count - 1);
  const double scale = products[count - 1].s_y / products[count - 1].y_y;
  if (!(scale > 0 && std::isfinite(scale))) {
    --count;
    return 0;
  }
  for (std::size_t i = 0; i < count; ++i) {
    step_products[place(i) * capacity + newest] = products[i].s_y;
    change_products[place(i) * capacity + newest] = products[i].y_y;
    change_products[newest * capacity + place(i)] = products[i].y_y;
  }
  return scale;
}

// Nocedal's two loops, with each product of a vector expanded into those of its parts.
void Pairs::solve(std::span<const PairProducts> products, double scale,
                  std::span<PairWeights> weights) const {
  const auto at = [&](const double *square, std::size_t i, std::size_t j) {
    return square[place(i) * capacity + place(j)];
  };
  // Until the end, weights[i].y is the first loop's alpha.
  for (std::size_t i = count; i-- > 0;) {
    double s_q = products[i].s_g;
    for (std::size_t j = count - 1; j > i; --j) s_q -= weights[j].y * at(step_products, i, j);
    weights[i].y = s_q / at(step_products, i, i);
  }
  for (std::size_t i = 0; i < count; ++i) {
    double y_q = products[i].y_g;
    for (std::size_t j = 0; j < count; ++j) y_q -= weights[j].y * at(change_products, i, j);
    double y_r = scale * y_q;
    for (std::size_t j = 0; j < i; ++j) y_r -= weights[j].s * at(step_products, j, i);
    weights[i].s = y_r / at(step_products, i, i) - weights[i].y;
  }
  for (std::size_t i = 0; i < count; ++i) weights[i].y *= scale;
}

}  // namespace optstep::schemes
