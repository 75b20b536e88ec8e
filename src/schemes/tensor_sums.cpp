#include "schemes/tensor_sums.hpp"

#include "schemes/cautious.hpp"
#include "schemes/sums.hpp"

namespace optstep::schemes {

TensorPlan TensorSums::plan(const TensorSpec &tensor, const Group & /*group*/) const {
  return {.scheme = this, .matrices = tensor.as_rows()};
}

void TensorSums::update(const Context &context, const JobList &list) const {
  for_each_job(list, context.team, [&](const Job &job) {
    Coefficients coefficients = in_arithmetic_of(
        job.grad_format, [&]<class T>(T) { return prepare_with_norms<T>(context, job, kNoInput); });
    update_whole(context, job, coefficients);
  });
}

}  // namespace optstep::schemes
