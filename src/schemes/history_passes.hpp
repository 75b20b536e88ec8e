// The passes of L-BFGS over a group's vectors. Each sum is made for a chunk, and chunks and then
// tensors are added in order, so no result depends on the threads.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "schemes/history.hpp"
#include "schemes/history_pairs.hpp"
#include "step/context.hpp"
#include "step/job.hpp"

namespace optstep::schemes {

// g is the caller's gradient after `maximize` and weight decay, and d is the direction.
class HistoryPasses {
 public:
  struct Survey {
    double slope;             // g . d
    double gradient_squares;  // g . g
    double param_squares;     // 0 without weight decay
  };
  struct Magnitudes {
    double sum;
    double max;
  };
  // The newest pair is to be s = step d and y = change (g - the gradient that was kept).
  struct NewPair {
    double step;
    double change;
  };

  HistoryPasses(const Context &context, const JobList &list, const HistoryParameters &parameters)
      : context_(context), list_(list), parameters_(parameters) {}

  // The scratch that a tensor needs for itself.
  static std::size_t scratch_bytes(std::size_t elements, std::size_t capacity);

  [[nodiscard]] Survey survey() const;
  // Of the elements of the gradient that was kept. It is serial, and seldom needed.
  [[nodiscard]] Magnitudes magnitudes() const;
  // Keeps the caller's point and gradient, writes any new pair, and finds every pair's products.
  void accept(const Pairs &pairs, std::optional<NewPair> pair,
              std::span<PairProducts> products) const;
  // Makes d from the gradient that was kept and the pairs, and returns its product with that
  // gradient. In a search it also moves by `length`.
  [[nodiscard]] double aim(const Pairs &pairs, double gradient_weight,
                           std::span<const PairWeights> weights, double length) const;
  // Sets the parameters to length d beyond the accepted point, or without a search beyond their
  // own.
  void move(double length) const;

 private:
  template <class Visit>
  void for_each(std::size_t vectors, const Visit &visit) const;
  template <class Add>
  void for_each_sums(const Add &add) const;

  const Context &context_;
  const JobList &list_;
  const HistoryParameters &parameters_;
};

}  // namespace optstep::schemes
