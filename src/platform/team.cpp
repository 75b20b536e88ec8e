#include "platform/team.hpp"

#if defined(_OPENMP)
#include <omp.h>
#include <pthread.h>

#include <algorithm>

#include "platform/float_mode.hpp"
#endif

namespace optstep {

#if defined(_OPENMP)
namespace {

// Written only in a new child, which has one thread.
bool is_forked_child = false;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// At load, since the host may have used OpenMP and forked before it first calls us.
[[gnu::constructor]] void watch_for_fork() {
  pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
}

}  // namespace

int Team::size() const {
  if (is_forked_child) return 1;
  return limit_ == 0 ? omp_get_max_threads() : limit_;
}

void Team::run(std::size_t items, std::size_t elements, const void *context, Call call) const {
  const auto threads = static_cast<std::size_t>(size());
  const std::size_t wanted = std::min({items, elements / kMinShare, threads});
  if (wanted <= 1) return call(context, 0, items);
  const FloatMode inherited(FloatMode::Denormals::keep);
  // The whole team, though some may idle: libgomp ends and restarts threads when its size changes.
#pragma omp parallel num_threads(threads) firstprivate(items, wanted, context, call)
  {
    const std::size_t shares = std::min<std::size_t>(wanted, omp_get_num_threads());
    if (const std::size_t share = omp_get_thread_num(); share < shares) {
      const FloatMode mode;
      call(context, items * share / shares, items * (share + 1) / shares);
    }
  }
}
#else
int Team::size() const { return 1; }

void Team::run(std::size_t items, std::size_t /*elements*/, const void *context, Call call) const {
  call(context, 0, items);
}
#endif

}  // namespace optstep
