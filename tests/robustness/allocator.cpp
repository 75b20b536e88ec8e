#include "robustness/allocator.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

std::atomic<size_t> requests = 0;
std::atomic<size_t> refuse_from = SIZE_MAX;
std::atomic<size_t> refuse_to = SIZE_MAX;

void *allocate(size_t size, size_t alignment = alignof(std::max_align_t)) {
  const size_t number = requests++;
  if (number >= refuse_from && number <= refuse_to) return nullptr;
  void *memory = nullptr;
  return posix_memalign(&memory, std::max(alignment, sizeof memory), size) == 0 ? memory : nullptr;
}

// Out of line, or GCC takes it for a free of what new returned.
[[gnu::noinline]] void release(void *memory) { std::free(memory); }

void *or_throw(void *memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace

size_t optstep::test::count_allocations(const std::function<void()> &action, size_t first_refused,
                                        size_t last_refused) {
  requests = 0;
  refuse_to = last_refused;
  refuse_from = first_refused;
  action();
  refuse_from = SIZE_MAX;
  return requests;
}

#ifndef OPTSTEP_LEAVE_CALLOC
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" void *calloc(size_t count, size_t size) noexcept {
  size_t bytes = 0;
  void *memory = __builtin_mul_overflow(count, size, &bytes) ? nullptr : allocate(bytes);
  return memory != nullptr ? std::memset(memory, 0, bytes) : nullptr;
}
#endif

void *operator new(size_t size) { return or_throw(allocate(size)); }
void *operator new(size_t size, const std::nothrow_t &) noexcept { return allocate(size); }
void *operator new(size_t size, std::align_val_t alignment) {
  return or_throw(allocate(size, static_cast<size_t>(alignment)));
}
void operator delete(void *memory) noexcept { release(memory); }
void operator delete(void *memory, size_t) noexcept { release(memory); }
void operator delete(void *memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void *memory, size_t, std::align_val_t) noexcept { release(memory); }
