// The network computes in float. This keeps its parameters or gradient in another type between
// the network and the optimizer, as a mixed-precision framework would.
#pragma once

#include <cstdint>
#include <optstep/opt.hpp>
#include <span>
#include <vector>

namespace fashion {

class StoredArray {
 public:
  StoredArray(opt_type type, std::vector<float> values);

  // The network's side and the optimizer's. For OPT_F32 they are the same memory.
  std::span<float> floats() { return floats_; }
  optstep::Array stored();

  // From floats() to stored(), to the nearest. What is too large for the type becomes Inf.
  void store();
  // From stored() to floats().
  void load();

 private:
  opt_type type_;
  std::vector<float> floats_;
  std::vector<double> doubles_;
  std::vector<std::uint16_t> halves_;
};

}  // namespace fashion
