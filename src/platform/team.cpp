#include "platform/team.hpp"

#include <cstdint>

#include "platform/float_mode.hpp"
#include "platform/openmp.hpp"

namespace optstep {
namespace {

// One call of Team::share, cut into equal stretches.
struct Stretches {
  std::uint64_t items;  // wide, so that a product with an index fits on a 32-bit CPU
  std::size_t count;
  const void *context;
  void (*call)(const void *context, std::size_t begin, std::size_t end);

  static void run_one(void *data, std::size_t index) {
    const auto [items, count, context, call] = *static_cast<const Stretches *>(data);
    const FloatMode mode;
    call(context, items * index / count, items * (index + 1) / count);
  }
};

}  // namespace

int Team::size() const {
  if (pool_ == nullptr) return openmp::team_size(limit_);
  return std::max(1, limit_ == 0 ? pool_->threads : std::min(limit_, pool_->threads));
}

void Team::run(std::size_t items, std::size_t elements, const void *context, Call call) const {
  const int threads = size();
  const auto wanted = std::min<std::size_t>({items, elements / kMinShare, std::size_t(threads)});
  if (wanted <= 1) return call(context, 0, items);
  const FloatMode inherited(FloatMode::Denormals::keep);
  Stretches stretches{items, wanted, context, call};
  if (pool_ != nullptr) return pool_->run(pool_->context, wanted, Stretches::run_one, &stretches);
  const int started = openmp::start_team(threads);
  stretches.count = std::min<std::size_t>(wanted, started);
  openmp::run(started, stretches.count, Stretches::run_one, &stretches);
}

}  // namespace optstep
