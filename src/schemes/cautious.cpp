#include "schemes/cautious.hpp"

#include <algorithm>

#include "schemes/sums.hpp"

namespace optstep::schemes {
namespace {

constexpr double kLeastShare = 1e-3;

template <class T>
double share_kept(const Kernels &kernels, const Team &team, const Job &job,
                  const Coefficients &coefficients, const T *input) {
  team.share_chunks(job.count, [&](std::size_t begin, std::size_t count) {
    ChunkBuffer<T> kept;
    for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
      KernelArgs args = job.args(coefficients, first, length);
      args.input = input == nullptr ? nullptr : input + first;
      args.outputs = {kept.data()};
      job.kernels->agreement(args);
      kernels.in<T>().sum(kept.data(), kFormatOf<T>, length,
                          job.tensor->chunk_sums(0) + first / kChunk);
    });
  });
  return total_of(*job.tensor, 0) / static_cast<double>(job.count);
}

}  // namespace

bool is_cautious(const Group &group) {
  const auto option = find_option(group.rule().options, "cautious");
  return option && group.values()[*option] != 0;
}

TensorPlan Cautious::plan(const TensorSpec &tensor, const Group & /*group*/) const {
  tensor.require(tensor.max_sparse_rows == 0, Status::unsupported,
                 "sparse rows cannot be combined with cautious");
  return {.scheme = this, .matrices = tensor.as_rows()};
}

void Cautious::update(const Context &context, const JobList &list) const {
  for_each_job(list, context.team, [&](const Job &job) {
    Coefficients coefficients = job.cohort->coefficients;
    update_whole(context, job, coefficients);
  });
}

void set_caution_gain(const Kernels &kernels, const Team &team, const Job &job, const void *input,
                      Coefficients &coefficients) {
  if ((coefficients.features & kCautious) == 0) return;
  const double share = in_arithmetic_of(job.grad_format, [&]<class T>(T) {
    return share_kept(kernels, team, job, coefficients, static_cast<const T *>(input));
  });
  coefficients.caution_gain = 1 / std::max(share, kLeastShare);
}

void update_whole(const Context &context, const Job &job, Coefficients &coefficients) {
  set_caution_gain(context.kernels, context.team, job, nullptr, coefficients);
  run_kernel(job.kernels->update, job, coefficients, context.team);
}

}  // namespace optstep::schemes
