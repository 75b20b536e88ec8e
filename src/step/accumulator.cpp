#include "step/accumulator.hpp"

#include "base/chunk.hpp"

namespace optstep {

void Accumulator::add(const Context &context, const JobList &piece, double piece_weight,
                      double unscale) noexcept {
  weight += piece_weight;
  const double rate = piece_weight / weight;
  const auto move = [&](std::size_t index, const Job *job, std::size_t begin, std::size_t count) {
    const Array &mean = context.tensors[index].storage.arrays[kAccumulated];
    in_arithmetic_of(mean.format, [&]<class T>(T) {
      context.kernels.in<T>().move_mean(static_cast<T *>(mean.data) + begin,
                                        job == nullptr ? nullptr : job->grads_at(begin),
                                        context.tensors[index].grad_format, count,
                                        static_cast<T>(unscale), static_cast<T>(rate), !has(index));
    });
  };
  for_each_piece(piece, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
    move(job.index, &job, begin, count);
  });

  for_each_tensor_without_job(touched.size(), piece, [&](std::size_t index) {
    if (has(index))
      move(index, nullptr, 0, context.tensors[index].size);  // a missing gradient is zero
  });
  for (const Job &job : piece.jobs) touched[job.index] = true;
}

}  // namespace optstep
