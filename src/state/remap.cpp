#include "state/remap.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "base/chunk.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

constexpr std::int64_t kFresh = -1;

// An array as rows of `width` elements, in one table or in several back to back.
struct RowMap {
  std::span<const std::int64_t> sources;
  std::size_t old_rows;
  std::size_t width;

  // Calls copy(old, at, count) and fresh(at, count) on the runs that make up new elements
  // [begin, end). Rows that stay neighbours make one run.
  template <class Copy, class Fresh>
  void for_each_run(std::size_t begin, std::size_t end, const Copy &copy,
                    const Fresh &fresh) const {
    std::size_t table = begin / width / sources.size();
    std::size_t row = begin / width % sources.size();
    for (std::size_t column = begin % width; begin < end; column = 0) {
      const std::int64_t source = sources[row];
      const std::int64_t stride = source == kFresh ? 0 : 1;
      std::size_t count = width - column;
      for (++row;
           row < sources.size() && begin + count < end && sources[row] == sources[row - 1] + stride;
           ++row)
        count += width;
      count = std::min(count, end - begin);
      if (source == kFresh) {
        fresh(begin, count);
      } else {
        copy((table * old_rows + static_cast<std::size_t>(source)) * width + column, begin, count);
      }
      begin += count;
      if (row == sources.size()) {
        row = 0;
        ++table;
      }
    }
  }
};

// Each block has a base of its own, so these pass through floats, which hold them exactly.
void gather_codes(const Loops<float> &loops, const RowMap &map, const Array &from, const Array &to,
                  float initial, std::size_t begin, std::size_t count) {
  ChunkBuffer<float> gathered;
  ChunkBuffer<float> run;
  for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
    map.for_each_run(
        first, first + length,
        [&](std::size_t old, std::size_t at, std::size_t n) {
          // From the start of a vector, so that no load passes the array's padding.
          const std::size_t lead = old % kMaxLanes;
          loops.decode(from, old - lead, lead + n, run.data());
          std::copy_n(run.data() + lead, n, gathered.data() + (at - first));
        },
        [&](std::size_t at, std::size_t n) {
          std::fill_n(gathered.data() + (at - first), n, initial);
        });
    loops.encode(to, first, length, gathered.data());
  });
}

}  // namespace

RowRemap::RowRemap(const TensorState &from, const TensorState &to,
                   std::span<const std::int64_t> sources, const void *params)
    : from_(from),
      to_(to),
      sources_(sources),
      params_(params),
      old_(old_entries(from.layout, from.state)),
      unpaired_(to.layout) {
  const TensorSpec &spec = from.spec;
  const auto rows = static_cast<std::int64_t>(spec.shape.front());
  const auto bad = std::ranges::find_if(
      sources, [&](std::int64_t source) { return source < kFresh || source >= rows; });
  if (bad != sources.end()) {
    fail(Status::argument, "tensor ", Quoted{spec.name}, " has ", rows,
         " rows, so a source is below that or -1, but sources[", bad - sources.begin(), "] is ",
         *bad);
  }
  spec.require(from.layout.size() == to.layout.size(), Status::unsupported,
               "its rule keeps other state at the new size; remove the tensor and add it again");
  const Slot::Shape slower_square =
      spec.plan.matrices.is_column_major ? Slot::Shape::column_square : Slot::Shape::row_square;
  for (const StateEntry &entry : from.layout) {
    if (entry.is_number()) continue;
    spec.require(entry.slot->shape != slower_square || follows_rows(*entry.slot),
                 Status::unsupported, "its state ", entry.name,
                 " relates each row to the others, and cannot be remapped; remove the tensor and "
                 "add it again");
    if (params != nullptr || to.spec.size == 0 || !entry.slot->copies_weights ||
        !from.state.is_filled(entry))
      continue;
    spec.require(std::ranges::count(sources, kFresh) == 0, Status::argument, "a fresh row's ",
                 entry.name, " starts from its parameters, so after->params is needed");
  }
}

// The slowest dimension numbers either the matrices, or the slower side of the only one.
bool RowRemap::follows_rows(const Slot &slot) const {
  const bool is_stack = from_.spec.plan.matrices.count > 1 || to_.spec.plan.matrices.count > 1;
  const Slot::Shape slower_side =
      from_.spec.plan.matrices.is_column_major ? Slot::Shape::columns : Slot::Shape::rows;
  return is_stack || slot.shape == Slot::Shape::elements || slot.shape == slower_side;
}

void RowRemap::gather(const Kernels &kernels, const Team &team, const StateEntry &source,
                      const StateEntry &entry) const {
  const Array from = from_.state[source];
  const Array to = to_.state[entry];
  if (entry.count == 0) return;
  if (!follows_rows(*entry.slot)) return copy(team, from, to, std::min(source.count, entry.count));

  const RowMap map{sources_, from_.spec.shape.front(),
                   entry.count / entry.copies / sources_.size()};
  const std::size_t bytes = size_of(entry.format);
  team.share_chunks(entry.count, [&](std::size_t begin, std::size_t count) {
    if (bytes == 1)
      return gather_codes(kernels.f32, map, from, to, static_cast<float>(entry.initial), begin,
                          count);
    map.for_each_run(
        begin, begin + count,
        [&](std::size_t was, std::size_t at, std::size_t n) {
          std::memcpy(to.at(at), from.at(was), n * bytes);
        },
        [&](std::size_t at, std::size_t n) {
          if (entry.slot->copies_weights)
            convert(kernels, view_of(params_, to_.spec.param_format), to, at, n);
        });
  });
}

void RowRemap::apply(const Kernels &kernels, const Team &team) noexcept {
  const auto mapping = [&](const OldEntry &old, const StateEntry &entry) {
    gather(kernels, team, from_.layout[old.source], entry);
  };
  carry_over(old_, std::move(unpaired_), to_.state, std::cref(mapping));
}

}  // namespace optstep
