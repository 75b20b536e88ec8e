#include "step/measure.hpp"

#include "base/chunk.hpp"
#include "step/sparse_rows.hpp"

namespace optstep {
namespace {

// Sums below these hold no element to worry about, and cannot overflow when added up.
constexpr double kSafeF32 = 0x1p126;
constexpr double kSafeF64 = 0x1p960;

bool is_safe(double squares, double unscale, Format format) {
  return squares < kSafeF64 &&
         squares * unscale * unscale < (format == Format::f64 ? kSafeF64 : kSafeF32);
}

std::size_t element_of(const Job &job, std::size_t position) {
  if (job.sparse == nullptr) return job.tensor->storage.first + position;
  const std::size_t width = job.tensor->plan.matrices.columns;
  return job.sparse->rows()[position / width] * width + position % width;
}

// The rare slow path: element by element through the chunks whose sums are suspect.
[[gnu::cold]] GradStats inspect(const Context &context, const Job &job, double unscale) {
  GradStats stats;
  in_arithmetic_of(job.grad_format, [&]<class T>(T) {
    ChunkBuffer<T> buffer;
    for_each_chunk(0, job.count, [&](std::size_t begin, std::size_t count) {
      const double sum = job.chunk_sums[begin / kChunk];
      const bool is_huge = !(sum < kSafeF64);
      if (!is_huge) stats.squares += sum;
      if (is_safe(sum, unscale, job.grad_format) || stats.fault.kind == Fault::Kind::nonfinite)
        return;
      context.kernels.in<T>().decode(view_of(job.grads, job.grad_format), begin, count,
                                     buffer.data());
      for (std::size_t i = 0; i < count; ++i) {
        const double g = buffer.values.at(i);
        const double scaled = is_huge ? g * GradStats::kHugeScale : 0;
        stats.add({0,
                   scaled * scaled,
                   {Fault::kind_of(g, unscale, job.grad_format), job.index,
                    element_of(job, begin + i), g}});
      }
    });
  });
  stats.fault.is_sum =
      job.sparse != nullptr &&
      job.sparse->has_duplicate(stats.fault.element / job.tensor->plan.matrices.columns);
  return stats;
}

[[gnu::cold]] GradStats total_with_care(const Context &context, const JobList &list,
                                        double unscale) {
  GradStats total;
  for (const Job &job : list.jobs) {
    const double squares = sum_of_chunks(job.chunk_sums, job.count);
    total.add(is_safe(squares, unscale, job.grad_format) ? GradStats{squares}
                                                         : inspect(context, job, unscale));
    if (total.fault.kind == Fault::Kind::nonfinite) break;
  }
  return total;
}

}  // namespace

GradStats measure_gradient(const Context &context, const JobList &list, double unscale) {
  for_each_piece(list, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
    const auto sum_squares = job.grad_format == Format::f64 ? context.kernels.f64.sum_squares
                                                            : context.kernels.f32.sum_squares;
    sum_squares(job.grads_at(begin), job.grad_format, count, &job.chunk_sums[begin / kChunk]);
  });
  GradStats total;
  for (const Job &job : list.jobs) total.squares += sum_of_chunks(job.chunk_sums, job.count);
  if (!is_safe(total.squares, unscale, Format::f32))
    total = total_with_care(context, list, unscale);
  if (context.collective != nullptr) context.collective->all_reduce(total);
  return total;
}

}  // namespace optstep
