// Checking that the ranks' handles and calls are alike, and naming what is not. Each check votes.
#pragma once

#include <string_view>

#include "optimizer/optimizer.hpp"
#include "shard/council.hpp"

namespace optstep {

// A collective call, with the one argument that must be the same on every rank.
struct Call {
  std::string_view name;
  std::string_view argument_name = "argument";
  std::size_t argument = 0;
};

// The groups' rules and the tensors, which never change.
void require_same_model(Council &council, const Model &model);

// The options but `threads`, the schedules and the counts. Allocates nothing unless they differ.
void require_same_call(Council &council, const Optimizer &optimizer, const Call &call);

}  // namespace optstep
