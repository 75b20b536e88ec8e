#include "shard/partition.hpp"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

namespace optstep {
namespace {

// The lowest level such that raising every lesser load to it takes up `amount`.
std::size_t level_of(std::vector<std::size_t> loads, std::size_t amount) {
  std::ranges::sort(loads);
  for (std::size_t covered = 1;; ++covered) {
    amount += loads[covered - 1];
    const std::size_t level = divide_up(amount, covered);
    if (covered == loads.size() || level <= loads[covered]) return level;
  }
}

class Balancer {
 public:
  explicit Balancer(std::size_t ranks) : partition_(ranks), loads_(ranks) {}

  // The largest first, each to the rank that has least.
  void add_whole(std::vector<Stretch> tensors) {
    std::ranges::stable_sort(tensors, std::greater(), &Stretch::count);
    for (const Stretch &tensor : tensors)
      give(std::ranges::min_element(loads_) - loads_.begin(), tensor);
  }

  // In order, filling one rank after another.
  void add_divisible(std::span<const Stretch> tensors) {
    std::size_t amount = 0;
    for (const Stretch &tensor : tensors) amount += tensor.count;
    const std::size_t level = level_of(loads_, amount);
    std::size_t rank = 0;
    for (Stretch rest : tensors) {
      while (rest.count != 0) {
        while (loads_[rank] >= level) ++rank;
        const std::size_t count = std::min(rest.count, round_up(level - loads_[rank], kChunk));
        give(rank, {rest.tensor, rest.first, count});
        rest = {rest.tensor, rest.first + count, rest.count - count};
      }
    }
  }

  Partition take() { return std::move(partition_); }

 private:
  void give(std::size_t rank, const Stretch &stretch) {
    partition_[rank].push_back(stretch);
    loads_[rank] += stretch.count;
  }

  Partition partition_;
  std::vector<std::size_t> loads_;
};

}  // namespace

Partition divide(const Model &model, std::size_t ranks) {
  std::vector<std::vector<Stretch>> whole(model.groups().size());
  std::vector<std::vector<Stretch>> divisible(model.groups().size());
  for (std::size_t i = 0; i < model.tensors().size(); ++i) {
    const TensorSpec &spec = model.tensors()[i];
    if (spec.size == 0) continue;
    auto &kind = spec.plan.is_divisible ? divisible : whole;
    kind[spec.group].push_back({i, 0, spec.size});
  }
  Balancer balancer(ranks);
  for (std::vector<Stretch> &group : whole) balancer.add_whole(std::move(group));
  for (const std::vector<Stretch> &group : divisible) balancer.add_divisible(group);
  return balancer.take();
}

}  // namespace optstep
