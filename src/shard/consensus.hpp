// How ranks come to fail together or not at all. They vote before they act, and every vote is the
// same message, so a rank that has failed early or is in another call still meets the others.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "shard/ranks.hpp"

namespace optstep {

class Consensus {
 public:
  explicit Consensus(std::unique_ptr<Ranks> ranks);

  [[nodiscard]] Ranks &ranks() const { return *ranks_; }

  // Work that may fail on this rank alone. If it does, this casts the rank's next vote, so the
  // caller must vote before it sends anything else.
  template <class Work>
  auto attempt(const Work &work) {
    try {
      return work();
    } catch (...) {
      vote_failure();
    }
  }

  // Fails as the lowest rank that failed did. Otherwise, returns whether all gave this fingerprint.
  bool vote(std::uint64_t fingerprint = 0);

  template <class Work>
  void together(const Work &work) {
    attempt(work);
    vote();
  }

  // Rank 0's text.
  std::string announce(std::string text);

 private:
  struct Vote {
    std::uint64_t fingerprint;
    std::int64_t status;
  };

  // Votes with the exception in flight.
  [[noreturn]] void vote_failure();
  void cast(const Vote &own, std::string_view message);

  std::unique_ptr<Ranks> ranks_;
  std::vector<Vote> votes_;
};

}  // namespace optstep
