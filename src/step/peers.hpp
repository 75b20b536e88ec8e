// What an optimizer that holds a share of a model needs of those that hold the rest.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace optstep {

struct Reading;

// Elements of a tensor. `first` is at a chunk, and a rule that needs a whole tensor has all or
// none.
struct Share {
  std::size_t first = 0;
  std::size_t count = 0;
};

// Every holder takes each step with the same tensors, even those of which its share is empty, so
// all of them have the same counts. Its buffers hold its shares, with gradients in the type of the
// arithmetic.
class Peers {
 public:
  virtual ~Peers() = default;

  // One for each tensor.
  [[nodiscard]] virtual std::span<const Share> shares() const = 0;
  // What `threads` 0 stands for, since the holders may be on one machine.
  [[nodiscard]] virtual int threads() const = 0;

  // Turn this holder's part into the total, with the same bits for all.
  virtual void combine(Reading &reading) = 0;
  virtual void combine(std::array<double, 2> &sums) = 0;
};

}  // namespace optstep
