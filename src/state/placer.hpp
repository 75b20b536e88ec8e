// Puts the state and scratch of several tensors or groups in one allocation.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "platform/arena.hpp"
#include "state/layout.hpp"

namespace optstep {

// The memory of one tensor or group. Its copies share that memory, and the last of them frees it.
struct Placement {
  StateRef state;
  double *chunk_sums = nullptr;
  void *scratch = nullptr;
  std::shared_ptr<const Arena> arena;
  std::size_t state_bytes = 0;  // of its arrays, wherever they are
};

// Arrays are laid out in lanes, one for each role, so that a pass over many small tensors still
// reads each role in order. So everything is placed twice: to size the lanes, and after `allocate`
// to be given its addresses.
class Placer {
 public:
  // Arrays that are `external` get a place in the table, and no memory.
  Placement place(const RuleInfo &rule, const Layout &layout, bool external, std::size_t chunk_sums,
                  std::size_t scratch_bytes);
  const Arena &allocate();

 private:
  enum Lane : std::size_t { kNumbers, kTables, kChunkSums, kScratch, kArrays };

  template <class T>
  T *take(std::size_t lane, std::size_t count, std::size_t unit = alignof(T));

  std::vector<std::size_t> next_;  // an offset for each lane
  std::shared_ptr<const Arena> arena_;
};

}  // namespace optstep
