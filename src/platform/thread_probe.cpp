#include "platform/thread_probe.hpp"

#include <pthread.h>

#if defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <cstdlib>
#include <mutex>

namespace optstep {
namespace {

// For what a runtime adds to a stack, and for its records of a team.
constexpr std::size_t kSpareBytes = std::size_t{256} << 10U;

#if defined(__linux__)
long own_id() { return syscall(SYS_gettid); }

// A thread counts against the limits for a moment after it is joined. The wait has an end, since a
// debugger may hold on to the thread.
void wait_until_gone(long id) {
  for (int i = 0; i < 10000 && syscall(SYS_tgkill, getpid(), id, 0) == 0; ++i) usleep(10);
}
#else
long own_id() { return 0; }
void wait_until_gone(long /*id*/) {}
#endif

struct Probe {
  std::mutex &gate;
  long id = 0;

  static void *wait_at_gate(void *self) {
    Probe &probe = *static_cast<Probe *>(self);
    probe.id = own_id();
    const std::scoped_lock pass(probe.gate);
    return nullptr;
  }
};

// Each level holds one thread, and the deepest opens the gate. Thus no list is allocated.
int start_and_join(int wanted, const pthread_attr_t &attributes, std::mutex &gate) {
  Probe probe{gate};
  pthread_t thread{};
  if (wanted <= 0 || pthread_create(&thread, &attributes, Probe::wait_at_gate, &probe) != 0) {
    gate.unlock();
    return 0;
  }
  const int others = start_and_join(wanted - 1, attributes, gate);
  pthread_join(thread, nullptr);
  wait_until_gone(probe.id);
  return 1 + others;
}

}  // namespace

int count_startable_threads(int wanted, std::size_t stack_bytes) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return 0;
  if (stack_bytes == 0) pthread_attr_getstacksize(&attributes, &stack_bytes);
  // glibc keeps the stacks of ended threads, and gives them to threads that ask for no more.
  if (stack_bytes != 0) pthread_attr_setstacksize(&attributes, stack_bytes + kSpareBytes);
  void *const volatile spare = std::malloc(kSpareBytes);
  std::mutex gate;
  gate.lock();
  const int started = start_and_join(spare == nullptr ? 0 : wanted, attributes, gate);
  std::free(spare);
  pthread_attr_destroy(&attributes);
  return started;
}

}  // namespace optstep
