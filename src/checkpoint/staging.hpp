// A load on its way: a second optimizer that is filled, verified, and moved over the handle's.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "checkpoint/match.hpp"
#include "checkpoint/transfer.hpp"
#include "platform/arena.hpp"

namespace optstep::checkpoint {

class Staging {
 public:
  // Takes all but the elements of the checkpoint's arrays. `params` has the caller's pointer for
  // each tensor, or is empty.
  Staging(const Optimizer &handle, const Manifest &manifest, LoadMode mode,
          std::span<void *const> params);

  // Where each of the manifest's arrays goes, in order. Those that are not wanted have no memory.
  [[nodiscard]] std::span<const Share> shares() const { return shares_; }

  [[nodiscard]] bool takes(std::size_t tensor) const { return match_.tensors[tensor] != nullptr; }

  // Once the shares are read and verified. Returns the number of tensors taken.
  std::size_t commit(Optimizer &handle) noexcept;

 private:
  struct StagedParams {
    std::size_t array;
    void *destination;
  };

  void keep_own(const Optimizer &handle, bool keeps_gradient);
  void stage_params(const Manifest &manifest, std::span<void *const> params);

  Match match_;
  Optimizer staged_;
  std::vector<Share> shares_;
  std::vector<StagedParams> params_;
  Arena params_memory_;
};

}  // namespace optstep::checkpoint
