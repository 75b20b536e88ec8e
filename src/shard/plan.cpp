#include "shard/plan.hpp"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "state/store.hpp"

namespace optstep {
namespace {

// The level that `amount` reaches when it is poured over the loads.
std::size_t level_of(std::vector<std::size_t> loads, std::size_t amount) {
  std::ranges::sort(loads);
  for (std::size_t covered = 1;; ++covered) {
    amount += loads[covered - 1];
    const std::size_t level = divide_up(amount, covered);
    if (covered == loads.size() || level <= loads[covered]) return level;
  }
}

class Dealer {
 public:
  explicit Dealer(std::size_t ranks) : plan_(ranks), loads_(ranks) {}

  // The largest first, each to the rank that has least.
  void deal_whole(std::vector<Stretch> tensors) {
    std::ranges::stable_sort(tensors, std::greater(), &Stretch::count);
    for (const Stretch &tensor : tensors)
      give(std::ranges::min_element(loads_) - loads_.begin(), tensor);
  }

  // In order, filling one rank after another.
  void deal_cut(std::span<const Stretch> tensors) {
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

  Plan take() { return std::move(plan_); }

 private:
  void give(std::size_t rank, const Stretch &stretch) {
    plan_[rank].push_back(stretch);
    loads_[rank] += stretch.count;
  }

  Plan plan_;
  std::vector<std::size_t> loads_;
};

}  // namespace

Plan divide(const Model &model, std::size_t ranks) {
  std::vector<std::vector<Stretch>> whole(model.groups().size());
  std::vector<std::vector<Stretch>> divisible(model.groups().size());
  for (std::size_t i = 0; i < model.tensors().size(); ++i) {
    const TensorSpec &spec = model.tensors()[i];
    if (spec.size == 0) continue;
    const Scope scope = scope_of(spec, model.groups()[spec.group].rule().scope);
    auto &kind = scope == Scope::element || scope == Scope::group ? divisible : whole;
    kind[spec.group].push_back({i, 0, spec.size});
  }
  Dealer dealer(ranks);
  for (std::vector<Stretch> &group : whole) dealer.deal_whole(std::move(group));
  for (const std::vector<Stretch> &group : divisible) dealer.deal_cut(group);
  return dealer.take();
}

}  // namespace optstep
