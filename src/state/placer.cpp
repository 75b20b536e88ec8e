#include "state/placer.hpp"

#include <utility>

#include "platform/compiler.hpp"

namespace optstep {

template <class T>
T *Placer::take(std::size_t lane, std::size_t count, std::size_t unit) {
  if (lane >= next_.size()) next_.resize(lane + 1);
  const std::size_t offset = std::exchange(
      next_[lane], size_sum(next_[lane], round_up(size_product(count, sizeof(T)), unit)));
  return arena_ ? reinterpret_cast<T *>(arena_->data() + offset) : nullptr;
}

Placement Placer::place(const RuleInfo &rule, const Layout &layout, bool external,
                        std::size_t chunk_sums, std::size_t scratch_bytes) {
  Placement placed{{take<double>(kNumbers, kFirstNumber + rule.numbers.size()),
                    take<Array>(kTables, kFirstSlot + rule.slots.size())},
                   take<double>(kChunkSums, chunk_sums),
                   take<std::byte>(kScratch, scratch_bytes, Arena::kAlignment),
                   arena_};
  for (const StateEntry &entry : layout) {
    if (entry.is_number()) continue;
    placed.state_bytes += entry.count * size_of(entry.format) +
                          (size_of(entry.format) == 1 ? bases_bytes(entry.count) : 0);
    auto *data = external
                     ? nullptr
                     : take<std::byte>(kArrays + entry.index, entry.bytes(), Arena::kAlignment);
    if (arena_) placed.state.arrays[entry.index] = entry.array_at(data);
  }
  return placed;
}

const Arena &Placer::allocate() {
  // Lanes a power of two apart would compete for the same sets of the cache.
  constexpr std::size_t kStagger = 5 * Arena::kAlignment;
  std::size_t total = 0;
  for (std::size_t &next : next_) {
    const std::size_t bytes = round_up(std::exchange(next, total), Arena::kAlignment);
    total = size_sum(total, bytes + kStagger);
  }
  arena_ = std::make_shared<const Arena>(total);
  return *arena_;
}

}  // namespace optstep
