// What an optimizer that holds slices of a model needs of the ranks that hold the rest.
#pragma once

#include <span>

#include "model/step_facts.hpp"
#include "state/layout.hpp"
#include "step/grad_stats.hpp"

namespace optstep {

// Every rank takes each step with the same tensors, even those of which its slice is empty, so all
// of them have the same counts. Its buffers hold its slices, with gradients in the type of the
// arithmetic.
class Collective {
 public:
  virtual ~Collective() = default;

  // One for each tensor.
  [[nodiscard]] virtual std::span<const Slice> slices() const = 0;
  // What `threads` 0 stands for, since the ranks may be on one machine.
  [[nodiscard]] virtual int threads() const = 0;

  // Turn this rank's part into the total, with the same bits for all.
  virtual void all_reduce(GradStats &stats) = 0;
  virtual void all_reduce(Sums &sums) = 0;
};

}  // namespace optstep
