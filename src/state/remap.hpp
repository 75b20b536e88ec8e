// Carrying a tensor's state over to other rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "platform/team.hpp"
#include "state/carry_over.hpp"

namespace optstep {

// One side of a remap.
struct TensorState {
  const TensorSpec &spec;
  const Layout &layout;
  const StateRef &state;
};

class RowRemap {
 public:
  // New row i comes from old row sources[i], or is fresh if that is -1. `params` are the new ones,
  // and may be null if no fresh row needs them. Fails if the state cannot follow such a change.
  RowRemap(const TensorState &from, const TensorState &to, std::span<const std::int64_t> sources,
           const void *params);

  // Once. The new state has its first values.
  void apply(const Kernels &kernels, const Team &team) noexcept;

 private:
  [[nodiscard]] bool follows_rows(const Slot &slot) const;
  void gather(const Kernels &kernels, const Team &team, const StateEntry &source,
              const StateEntry &entry) const;

  TensorState from_;
  TensorState to_;
  std::span<const std::int64_t> sources_;
  const void *params_;
  // Made ahead, so that `apply` allocates nothing.
  std::vector<OldEntry> old_;
  Layout unpaired_;
};

}  // namespace optstep
