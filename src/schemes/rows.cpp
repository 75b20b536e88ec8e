#include "schemes/rows.hpp"

#include "platform/compiler.hpp"

namespace optstep::schemes {

KernelArgs RowBlock::args(const Job &job, std::size_t column, std::size_t columns) const {
  const std::size_t width = job.tensor->plan.matrices.columns;
  KernelArgs args = job.args(job.cohort->coefficients, position * width + column, rows * columns);
  if (scattered == nullptr) return args;
  if (rows == 1) {
    args.begin = *scattered * width + column;
    return args;
  }
  args.begin = 0;
  args.count = width;
  args.rows = scattered;
  args.row_count = rows;
  return args;
}

// The hardware cannot see scattered rows coming, though it does follow a long one.
void prefetch_rows(const Job &job, std::span<const std::int64_t> rows) {
  constexpr std::size_t kMostBytes = 8 * kCacheLine;
  const Storage &storage = job.tensor->storage;
  const std::size_t width = job.tensor->plan.matrices.columns;
  const auto prefetch = [&](const Array &array, std::size_t count) {
    if (array.data == nullptr) return;
    const std::size_t stride = count * size_of(array.format);
    const std::size_t bytes = std::min(kMostBytes, stride);
    for (const std::int64_t row : rows) {
      const std::byte *start = array.at(0) + row * stride;
      for (std::size_t i = 0; i < bytes; i += kCacheLine) prefetch_line<true>(start + i);
      prefetch_line<true>(start + bytes - 1);
    }
    keep_prefetches();
  };
  prefetch({job.params, storage.param_format}, width);
  prefetch(storage.arrays[kMaster], width);
  for (std::size_t s = 0; s < job.cohort->rule().slots.size(); ++s) {
    prefetch(storage.slot(s), (storage.present >> s & 1U) != 0 ? width : 1);
  }
}

}  // namespace optstep::schemes
