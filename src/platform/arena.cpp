#include "platform/arena.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "base/error.hpp"
#include "platform/compiler.hpp"

namespace optstep {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kHugePage = std::size_t{2} << 20U;

}  // namespace

Arena::Arena(std::size_t bytes) : bytes_(bytes) {
  if (bytes >= kTooLarge) fail(Status::memory, "the state is larger than the address space");
  const bool is_huge = bytes >= 2 * kHugePage;
  const std::size_t alignment = is_huge ? kHugePage : kAlignment;
  std::size_t room = bytes + alignment;
  // Unlike operator new, calloc gets large blocks from the OS already zeroed.
  memory_.reset(std::calloc(room, 1));  // NOLINT(*-no-malloc)
  if (!memory_) fail(Status::memory, "could not allocate ", bytes, " bytes of state");
  void *aligned = memory_.get();
  data_ = static_cast<std::byte *>(std::align(alignment, bytes, aligned, room));
#if defined(MADV_HUGEPAGE)
  if (is_huge) madvise(data_, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // a hint; may fail
#endif
}

void Arena::touch(const Team &team) const {
  team.share(divide_up(bytes_, kPage), bytes_ / 64, [&](std::size_t begin, std::size_t end) {
    for (std::size_t page = begin; page < end; ++page) {
      *static_cast<volatile std::byte *>(data_ + page * kPage) = std::byte{0};
    }
  });
}

}  // namespace optstep
