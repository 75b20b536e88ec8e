// Threads. They are OpenMP's, so they are shared with the host and obey its settings.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/format.hpp"

namespace optstep {

class Team {
 public:
  // Waking a thread for fewer elements costs more than it saves.
  static constexpr std::size_t kMinShare = 32768;

  // At most `limit` threads; 0 leaves it to OpenMP. Less work than `min_elements` takes one.
  explicit Team(int limit, std::size_t min_elements = 2 * kMinShare)
      : limit_(limit), min_elements_(min_elements) {}

  // 1 in a forked child, where libgomp would hang, and without OpenMP.
  [[nodiscard]] int size() const;

  // Whether this much work is certain to stay on the calling thread.
  [[nodiscard]] bool is_serial(std::size_t elements) const {
    return elements < min_elements_ || limit_ == 1;
  }

  // Cuts [0, items) into one stretch a thread and calls work(begin, end) on each, in FloatMode.
  // `elements` is what the items come to. `work` must not throw.
  template <class Work>
  void share(std::size_t items, std::size_t elements, const Work &work) const {
    if (is_serial(elements)) return work(std::size_t{0}, items);
    run(items, elements, &work, [](const void *context, std::size_t begin, std::size_t end) {
      (*static_cast<const Work *>(context))(begin, end);
    });
  }

  // Shares `elements` by whole chunks, calling work(begin, count).
  template <class Work>
  void share_chunks(std::size_t elements, const Work &work) const {
    share(divide_up(elements, kChunk), elements, [&](std::size_t first, std::size_t last) {
      work(first * kChunk, std::min(elements, last * kChunk) - first * kChunk);
    });
  }

 private:
  using Call = void (*)(const void *context, std::size_t begin, std::size_t end);

  void run(std::size_t items, std::size_t elements, const void *context, Call call) const;

  int limit_;
  std::size_t min_elements_;
};

}  // namespace optstep
