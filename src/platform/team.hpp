// Sharing work among threads. They are the host's: its OpenMP team, or a pool that it lends us.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/format.hpp"

namespace optstep {

// A pool of the host's. `run` calls task(data, index) once for each index below `tasks`, on any
// threads and in any order, and returns when all have returned. No task waits for another.
struct ParallelFor {
  void (*run)(void *context, std::size_t tasks, void (*task)(void *data, std::size_t index),
              void *data);
  void *context;
  int threads;
};

class Team {
 public:
  // Waking a thread for fewer elements costs more than it saves.
  static constexpr std::size_t kMinShare = 32768;

  // At most `limit` threads; 0 leaves it to OpenMP. Less work than `min_elements` takes one.
  explicit Team(int limit, std::size_t min_elements = 2 * kMinShare)
      : limit_(limit), min_elements_(min_elements) {}
  // On `pool`, which must outlive the team, and never on OpenMP. A null pool means OpenMP.
  Team(const ParallelFor *pool, int limit)
      : pool_(pool), limit_(limit), min_elements_(2 * kMinShare) {}

  // The most stretches that `share` cuts. They need not run at the same time.
  [[nodiscard]] int size() const;

  // Whether this much work is certain to stay on the calling thread.
  [[nodiscard]] bool is_serial(std::size_t elements) const {
    return elements < min_elements_ || limit_ == 1;
  }

  // Cuts [0, items) into one stretch a thread and calls work(begin, end) on each, in FloatMode.
  // `elements` is what the items come to. `work` must not throw, nor wait for another stretch.
  template <class Work>
  void share(std::size_t items, std::size_t elements, const Work &work) const {
    if (is_serial(elements)) return work(0UZ, items);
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

  const ParallelFor *pool_ = nullptr;
  int limit_;
  std::size_t min_elements_;
};

}  // namespace optstep
