#include "platform/fork.hpp"

#if !defined(_WIN32)
#include <pthread.h>
#endif
#if defined(__linux__)
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <span>
#include <string_view>
#endif

namespace optstep {
namespace {

// Written only at load, and in a new child, which has one thread.
bool has_forked = false;

#if defined(__linux__)
// The kernel flags a process from its fork until its exec. proc(5) has the flags as field 9.
bool forked_without_exec() {
  constexpr unsigned kForkNoExec = 0x40;
  std::array<char, 256> buffer{};
  const int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const ssize_t length = read(file, buffer.data(), buffer.size());
  close(file);
  std::string_view text(buffer.data(), length < 0 ? 0 : length);
  text.remove_prefix(text.rfind(')') + 1);  // field 2 is the name, which may hold anything
  for (int field = 2; field < 9; ++field) text.remove_prefix(text.find(' ') + 1);
  unsigned flags = 0;
  std::from_chars(text.data(), text.data() + text.size(), flags);
  return (flags & kForkNoExec) != 0;
}

// The place in the order of loading of the object that holds this address.
int load_order(const void *address) {
  struct Search {
    std::uintptr_t address;
    int place;
  } search{reinterpret_cast<std::uintptr_t>(address), 0};
  const auto visit = [](dl_phdr_info *object, std::size_t /*size*/, void *data) {
    auto &[wanted, place] = *static_cast<Search *>(data);
    for (const auto &segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const std::uintptr_t offset = wanted - object->dlpi_addr - segment.p_vaddr;
      if (segment.p_type == PT_LOAD && offset < segment.p_memsz) return 1;
    }
    ++place;
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.place;
}

// A runtime that came into the process with us cannot have run before the fork.
bool was_forked_before_load(const void *runtime) {
  return load_order(runtime) < load_order(&has_forked) && forked_without_exec();
}
#else
// Windows has no fork, and macOS and the BSDs have LLVM's runtime, which starts afresh in a child.
bool was_forked_before_load(const void * /*runtime*/) { return false; }
#endif

}  // namespace

void watch_for_forks(const void *runtime) {
  has_forked = was_forked_before_load(runtime);
#if !defined(_WIN32)
  pthread_atfork(nullptr, nullptr, [] { has_forked = true; });
#endif
}

bool is_forked_child() { return has_forked; }

}  // namespace optstep
