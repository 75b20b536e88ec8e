// The half of a step that follows the decision. Nothing here can fail, unless a rank is lost.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "step/context.hpp"
#include "step/job.hpp"

namespace optstep {

class Updater {
 public:
  explicit Updater(const Model &model);

  // `stats` is null if the gradient was not measured.
  void begin(const Context &context, std::uint64_t steps_taken, const GradStats *stats,
             double unscale) noexcept;

  // Updates the tensors and their numbers. Each list is of one scheme. A step may bring its jobs in
  // several calls.
  void update(const Context &context, std::span<const JobList> lists);

  // Counts the step in the average of a tensor that stands still.
  void pass_over(const Context &context, std::size_t tensor) const noexcept;

 private:
  struct GroupStep {
    Cohort *latest;
    OptionValues scheduled;
  };

  void join_cohort(const Context &context, Job &job);

  std::optional<Decision> decision_;
  std::vector<GroupStep> groups_;
  // Both have room for a cohort a tensor.
  std::vector<Cohort> cohorts_;
  std::vector<double> numbers_;
  std::size_t numbers_used_ = 0;
};

}  // namespace optstep
