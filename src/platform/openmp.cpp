#include "platform/openmp.hpp"

#if defined(_OPENMP)
#include <omp.h>
#include <pthread.h>

#if defined(_WIN32)
#include <windows.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "platform/fork.hpp"
#include "platform/thread_probe.hpp"
#endif

namespace optstep::openmp {

#if defined(_OPENMP)
namespace {

// At load, since the host may use OpenMP and fork before it first calls us.
[[gnu::constructor]] void watch_for_forks_of_runtime() {
  watch_for_forks(reinterpret_cast<const void *>(&omp_get_max_threads));
}

#if defined(_WIN32)
// The runtime's threads outlive FreeLibrary, so our code must too. On ELF the linker sees to that,
// and macOS never unloads a library that has thread-local variables.
[[gnu::constructor]] void stay_loaded() {
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&stay_loaded), &self);
}
#endif

// The stack that the runtime gives each thread; 0 for the system's default.
std::size_t stack_bytes() {
#if defined(KMP_VERSION_MAJOR)
  return kmp_get_stacksize_s();
#else
  for (const char *name : {"OMP_STACKSIZE", "GOMP_STACKSIZE"}) {
    const char *text = std::getenv(name);
    if (text == nullptr) continue;
    char *end = nullptr;
    const std::size_t number = std::strtoul(text, &end, 10);
    const std::string_view rest = end;
    const auto in = [&](const char *unit) { return rest.find_first_of(unit) != rest.npos; };
    if (number != 0) return number << (in("bB") ? 0 : in("mM") ? 20 : in("gG") ? 30 : 10);
  }
  return 0;
#endif
}

// libgomp ends the workers that a smaller team leaves over, the host's teams too, and must then
// start them again. So the workers that we have seen report their end.
std::atomic<unsigned> ended_workers = 0;

void report_end_of_this_worker() {
  static const auto key = [] {
    pthread_key_t made{};
    const bool is_made = pthread_key_create(&made, [](void *) { ++ended_workers; }) == 0;
    return std::pair(is_made, made);
  }();
  if (key.first) pthread_setspecific(key.second, &ended_workers);
}

// Each calling thread has workers of its own.
struct KnownTeam {
  int size = 1;
  unsigned ended_workers = 0;  // as it stood when the size was learned
};
thread_local KnownTeam known;

// The runtime exits if a thread fails to start, so we first try with threads of our own.
int grow_team(int size, int wanted) {
  static std::mutex growing;  // so that two callers do not count on the same room
  const std::scoped_lock lock(growing);
  size += count_startable_threads(wanted - size, stack_bytes());
  if (size == 1) return size;
#pragma omp parallel num_threads(size)
  if (omp_get_thread_num() != 0) report_end_of_this_worker();
  return size;
}

}  // namespace

int team_size(int limit) {
  if (is_forked_child()) return 1;
  return limit == 0 ? omp_get_max_threads() : limit;
}

int start_team(int threads) {
  threads = std::min(threads, omp_get_thread_limit());
  if (omp_get_active_level() >= omp_get_max_active_levels()) return 1;
  // Inside a region of the host's, libgomp starts a team's threads anew each time.
  if (omp_get_level() > 0) return 1 + count_startable_threads(threads - 1, stack_bytes());
  const unsigned ended = ended_workers.load(std::memory_order_relaxed);
  const int alive = known.size - std::min<unsigned>(ended - known.ended_workers, known.size - 1);
  known = {threads <= alive ? threads : grow_team(alive, threads), ended};
  return known.size;
}

void run(int threads, std::size_t tasks, void (*task)(void *, std::size_t), void *data) {
  if (threads == 1) {
    for (std::size_t i = 0; i < tasks; ++i) task(data, i);
    return;
  }
  // The whole team, though some may idle: libgomp ends and restarts threads when its size changes.
#pragma omp parallel num_threads(threads) firstprivate(tasks, task, data)
  for (std::size_t i = omp_get_thread_num(); i < tasks; i += omp_get_num_threads()) task(data, i);
}
#else
int team_size(int /*limit*/) { return 1; }

int start_team(int /*threads*/) { return 1; }

void run(int /*threads*/, std::size_t tasks, void (*task)(void *, std::size_t), void *data) {
  for (std::size_t i = 0; i < tasks; ++i) task(data, i);
}
#endif

}  // namespace optstep::openmp
