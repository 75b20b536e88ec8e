#pragma once

#include "model/model.hpp"
#include "platform/team.hpp"
#include "state/external.hpp"
#include "state/store.hpp"
#include "step/collective.hpp"

namespace optstep {

// What every part of a step reads.
struct Context {
  const Model &model;
  const Settings &settings;
  const Store &store;
  const Kernels &kernels;
  std::span<const Tensor> tensors;  // as the call's buffers hold them
  Team team;
  Collective *collective = nullptr;         // null unless the tensors are slices
  const ExternalState *external = nullptr;  // null unless the caller keeps the state
  const double *loss = nullptr;             // null unless it was set for this step
};

}  // namespace optstep
