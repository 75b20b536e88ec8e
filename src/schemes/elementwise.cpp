#include "schemes/elementwise.hpp"

#include "schemes/cautious.hpp"
#include "schemes/rows.hpp"

namespace optstep::schemes {

TensorPlan Elementwise::plan(const TensorSpec &tensor, const Group &group) const {
  if (is_cautious(group)) return kSharedScheme<Cautious>.plan(tensor, group);
  return {.scheme = this, .matrices = tensor.as_rows(), .is_divisible = true};
}

void Elementwise::update(const Context &context, const JobList &list) const {
  for_each_piece(list, context.team, [](const Job &job, std::size_t begin, std::size_t count) {
    if (job.sparse == nullptr) [[likely]]
      return job.kernels->update(job.args(job.cohort->coefficients, begin, count));
    for_each_row_block(job, begin, count, [&](const RowBlock &block) {
      job.kernels->update(block.args(job, 0, job.tensor->plan.matrices.columns));
    });
  });
}

}  // namespace optstep::schemes
