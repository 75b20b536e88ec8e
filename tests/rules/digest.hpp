// A few steps on seeded inputs, boiled down to a hash of every bit that they leave.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

class DigestRun {
 public:
  explicit DigestRun(size_t elements);

  // Of the parameters, the evaluated weights, the state and the norms. The model is one group of
  // one format; its buffers begin `offset` elements past a 64-byte boundary.
  uint64_t digest(const Model &model, int steps, size_t offset = 0) const;

 private:
  // By type. Steps take their gradients from different places in one longer array.
  std::map<opt_type, Array> params_;
  std::map<opt_type, Array> grads_;
};

}  // namespace optstep::test
