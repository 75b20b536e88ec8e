// Checking that the ranks' handles and calls are alike, and naming what is not. Each check votes.
#pragma once

#include <initializer_list>
#include <string_view>
#include <variant>

#include "optimizer.hpp"
#include "shard/consensus.hpp"

namespace optstep {

// An argument that must be the same on every rank.
struct Argument {
  std::string_view name;
  std::variant<std::size_t, std::string_view> value;
};

// The groups' rules and the tensors, which never change.
void require_same_model(Consensus &consensus, const Model &model);

// The options but `threads`, the schedules and the counts. Allocates nothing unless they differ.
void require_same_call(Consensus &consensus, const Optimizer &optimizer, std::string_view call,
                       std::initializer_list<Argument> arguments = {});

}  // namespace optstep
