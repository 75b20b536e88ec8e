#include "schemes/tensor_sums.hpp"

#include "schemes/sums.hpp"

namespace optstep::schemes {

TensorPlan TensorSums::plan(const TensorSpec &tensor, const Group & /*group*/) const {
  return {.scheme = this, .matrices = tensor.as_rows()};
}

void TensorSums::update(const Context &context, const JobList &list) const {
  for_each_job(list, context.team, [&](const Job &job) {
    const Coefficients coefficients = in_arithmetic_of(
        job.grad_format, [&]<class T>(T) { return prepare_with_norms<T>(context, job, kNoInput); });
    context.team.share_chunks(job.count, [&](std::size_t begin, std::size_t count) {
      job.kernels->update(job.args(coefficients, begin, count));
    });
  });
}

}  // namespace optstep::schemes
