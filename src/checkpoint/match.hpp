// Pairing a handle's tensors and groups with a checkpoint's, by name.
#pragma once

#include <vector>

#include "checkpoint/manifest.hpp"
#include "model/model.hpp"

namespace optstep::checkpoint {

struct LoadMode {
  bool is_state_only = false;
  bool is_matching = false;
  bool is_handle_only = false;

  [[nodiscard]] bool takes_every_tensor() const { return !is_matching && !is_handle_only; }
};

// For each of the model's tensors and groups, the record that it takes, or null.
struct Match {
  std::vector<const TensorRecord *> tensors;
  std::vector<const GroupRecord *> groups;
};

// Fails at the first difference that the mode does not allow.
Match match(const Model &model, const Manifest &manifest, LoadMode mode);

}  // namespace optstep::checkpoint
