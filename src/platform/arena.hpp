// One zeroed, aligned allocation.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "platform/team.hpp"

namespace optstep {

class Arena {
 public:
  static constexpr std::size_t kAlignment = kCacheLine;

  Arena() = default;
  explicit Arena(std::size_t bytes);

  // Before anything is written: has the OS supply every page now, so that no step pays for it. Each
  // thread takes the pages that it is likely to use, which places them near it.
  void touch(const Team &team) const;

  [[nodiscard]] std::byte *data() const { return data_; }

 private:
  struct Free {
    void operator()(void *memory) const { std::free(memory); }  // NOLINT(*-no-malloc)
  };

  std::unique_ptr<void, Free> memory_;
  std::byte *data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace optstep
