#include "schemes/elementwise.hpp"

#include <array>

#include "schemes/cautious.hpp"
#include "schemes/rows.hpp"
#include "step/copy_rows.hpp"

namespace optstep::schemes {
namespace {

constexpr std::size_t kMostPackedSlots = 6;
// Few enough that the hardware keeps fetching every array while one of them is copied.
constexpr std::size_t kPackedElements = 256;

// Stochastic rounding goes by an element's place, so only what is never rounded may be packed.
bool may_pack(const Job &job) {
  const Tensor &tensor = *job.tensor;
  const std::size_t slots = job.cohort->rule().slots.size();
  for (std::size_t s = 0; s < slots; ++s) {
    if (tensor.storage.slot(s).data != nullptr &&
        tensor.storage.slot(s).format != tensor.param_format)
      return false;
  }
  return tensor.param_format == tensor.arithmetic() && slots <= kMostPackedSlots &&
         tensor.plan.matrices.columns < kMaxLanes;
}

// Whether the rows mostly lie in runs that fill a few vectors.
bool has_long_runs(std::span<const std::int64_t> rows, std::size_t width) {
  const std::int64_t gaps = rows.back() - rows.front() + 1 - std::ssize(rows);
  return static_cast<std::size_t>(gaps) * 2 * kMaxLanes < rows.size() * width;
}

// Short rows would each fill a fraction of a vector, so they are updated side by side in a copy.
void update_packed(const Job &job, const RowBlock &block) {
  const Storage &storage = job.tensor->storage;
  const std::size_t width = job.tensor->plan.matrices.columns;
  const std::size_t row_bytes = width * size_of(storage.param_format);

  // An odd number of lines apart, so that the copies do not share sets of the cache.
  using Copy = std::array<std::byte, kPackedElements * sizeof(double) + kCacheLine>;
  alignas(kCacheLine) std::array<Copy, 1 + kMostPackedSlots> copies;
  std::array<void *, 1 + kMostPackedSlots> tables{job.params};
  std::array<Array, kFirstSlot + kMostPackedSlots> arrays{};
  std::size_t count = 1;
  for (std::size_t s = 0; s < job.cohort->rule().slots.size(); ++s) {
    if (storage.slot(s).data == nullptr) continue;
    arrays[kFirstSlot + s] = {copies[count].data(), storage.param_format};
    tables[count++] = storage.slot(s).data;
  }
  Storage packed = storage;
  packed.arrays = arrays.data();

  const std::size_t step = kPackedElements / width;
  const std::size_t end = block.position + block.rows;
  const std::span<const std::int64_t> all = job.sparse->rows();
  for (std::size_t position = block.position; position < end; position += step) {
    const std::span rows = all.subspan(position, std::min(step, end - position));
    const std::size_t next = std::min(position + rows.size(), all.size() - rows.size());
    for (std::size_t i = 0; i < count; ++i)
      gather_rows(tables[i], rows, row_bytes, copies[i].data());
    KernelArgs args = job.args(job.cohort->coefficients, position * width, rows.size() * width);
    args.storage = &packed;
    args.params = copies[0].data();
    args.begin = 0;
    job.kernels->update(args);
    for (std::size_t i = 0; i < count; ++i)
      scatter_rows(tables[i], rows, row_bytes, copies[i].data(), &all[next]);
  }
}

[[gnu::noinline]] void update_sparse(const Job &job, std::size_t begin, std::size_t count) {
  const std::size_t width = job.tensor->plan.matrices.columns;
  const bool packs = may_pack(job);
  for_each_row_block(job, begin, count, [&](const RowBlock &block) {
    if (packs && !(job.sparse->is_sorted() && has_long_runs({block.scattered, block.rows}, width)))
      return update_packed(job, block);
    job.kernels->update(block.args(job, 0, width));
  });
}

}  // namespace

TensorPlan Elementwise::plan(const TensorSpec &tensor, const Group &group) const {
  if (is_cautious(group)) return kSharedScheme<Cautious>.plan(tensor, group);
  return {.scheme = this,
          .matrices = tensor.as_rows(),
          .is_divisible = true,
          .takes_sparse_rows = true};
}

void Elementwise::update(const Context &context, const JobList &list) const {
  for_each_piece(list, context.team, [](const Job &job, std::size_t begin, std::size_t count) {
    if (job.sparse != nullptr) return update_sparse(job, begin, count);
    job.kernels->update(job.args(job.cohort->coefficients, begin, count));
  });
}

}  // namespace optstep::schemes
