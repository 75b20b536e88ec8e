#include "schemes/matrix.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <string>

#include "linalg/blas.hpp"
#include "schemes/sums.hpp"

namespace optstep::schemes {
namespace {

template <class T>
void update_matrix(const Context &context, const Job &job, const MatrixParameters &parameters) {
  const Tensor &tensor = *job.tensor;
  const Loops<T> &loops = context.kernels.in<T>();
  const auto [count, rows, columns] = tensor.plan.matrices;
  StepFacts facts = job.cohort->facts(tensor);
  facts.outputs =
      static_cast<double>(context.model.tensors()[job.index].is_column_major ? columns : rows);
  Coefficients coefficients;
  job.cohort->prepare(facts, coefficients);

  T *matrix = reinterpret_cast<T *>(context.store.shared_scratch().data());
  context.team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t length) {
    KernelArgs args = job.args(coefficients, begin, length);
    args.outputs = {matrix + begin};
    job.kernels->terms(args);
    loops.sum_squares(matrix + begin, kFormatOf<T>, length, tensor.chunk_sums(0) + begin / kChunk);
  });
  const auto scale =
      static_cast<T>(1 / std::max(std::sqrt(total_of(tensor, 0)), parameters.least_norm));
  context.team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t length) {
    loops.move_mean(matrix + begin, matrix + begin, kFormatOf<T>, length, scale, 1, true);
  });
  const T *orthogonal =
      orthogonalize(parameters.iteration, matrix, rows, columns,
                    matrix + round_up(tensor.size, kMaxLanes), context.team.size());
  context.team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t length) {
    KernelArgs args = job.args(coefficients, begin, length);
    args.input = orthogonal + begin;
    job.kernels->update(args);
  });
}

}  // namespace

TensorPlan Matrix::plan(const TensorSpec &tensor, const Group &group) const {
  if (const std::string why = load_blas(); !why.empty()) fail(Status::unsupported, why);
  const std::size_t rank = tensor.shape.size();
  tensor.require(rank >= 2, Status::unsupported, group.rule().name,
                 " needs a matrix, but the rank is ", rank,
                 "; describe matrices with a builder, and put the rest in an adamw group");
  tensor.require(tensor.size <= INT_MAX, Status::unsupported, group.rule().name,
                 " takes at most 2^31 - 1 elements in a tensor");
  const Matrices matrices = tensor.as_matrices(0, tensor.is_column_major ? rank - 1 : 1);
  const std::size_t values = round_up(tensor.size, kMaxLanes) +
                             newton_schulz_workspace(matrices.rows, matrices.columns) + kMaxLanes;
  return {.scheme = this,
          .matrices = matrices,
          .shared_scratch = values * size_of(tensor.arithmetic())};
}

void Matrix::update(const Context &context, const JobList &list) const {
  for (const Job &job : list.jobs) {
    if (job.count == 0) continue;
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      update_matrix<T>(context, job, parameters(job.cohort->facts()));
    });
  }
}

}  // namespace optstep::schemes
