// The half of a step that follows the decision. Nothing here can fail, unless a peer is lost.
#pragma once

#include <optional>
#include <vector>

#include "schemes/passes.hpp"
#include "state/store.hpp"
#include "step/cohort.hpp"

namespace optstep {

class Updater {
 public:
  Updater(const Model &model, const Store &store);

  // `reading` is null if the gradient was not measured.
  void begin(const Model &model, const Settings &settings, std::uint64_t steps_taken,
             const Reading *reading, double unscale) noexcept;

  // Updates the jobs' tensors and their progress. A step may bring its jobs in several calls, as
  // long as those of a group with group-wide sums come together.
  void apply(const Context &context, Store &store, const JobList &list);

  // The tensors whose rule sums over a group that has others in it.
  [[nodiscard]] std::span<const std::size_t> memory_sharers() const { return memory_sharers_; }

 private:
  struct GroupStep {
    OptionValues scheduled;
    Cohort *latest;
    Sums sums;
    const Progress *furthest;  // of a group that shares its Memory: the tensor that has it
  };

  void share_memory(const Context &context, std::span<Progress> progress, const JobList &list);
  void sum_over_groups(const Context &context, const Workspace &workspace,
                       std::span<Progress> progress, const JobList &list);

  std::optional<Decision> decision_;
  std::vector<GroupStep> groups_;
  std::vector<Cohort> cohorts_;  // with room for one a tensor
  std::vector<Sums> chunk_sums_;
  std::vector<std::size_t> memory_sharers_;
  bool has_group_sums_ = false;
};

}  // namespace optstep
