#include "shard/consensus.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace optstep {

Consensus::Consensus(std::unique_ptr<Ranks> ranks)
    : ranks_(std::move(ranks)), votes_(ranks_->size()) {}

bool Consensus::vote(std::uint64_t fingerprint) {
  cast({fingerprint, 0}, {});
  return std::ranges::count(votes_, fingerprint, &Vote::fingerprint) == std::ssize(votes_);
}

std::string Consensus::announce(std::string text) {
  std::size_t size = text.size();
  ranks_->broadcast(&size, sizeof size, 0);
  together([&] { text.resize(size); });
  ranks_->broadcast(text.data(), size, 0);
  return text;
}

void Consensus::vote_failure() {
  const auto [status, message] = current_failure();
  cast({0, static_cast<std::int64_t>(status)}, message);
  throw;  // not reached, since a rank has failed
}

void Consensus::cast(const Vote &own, std::string_view message) {
  ranks_->all_gather(&own, votes_.data(), sizeof own);
  const auto failed =
      std::ranges::find_if(votes_, [](const Vote &vote) { return vote.status != 0; });
  if (failed == votes_.end()) return;
  const std::size_t rank = failed - votes_.begin();
  std::array<char, 256> text{};
  std::ranges::copy(utf8_prefix(message, text.size() - 1), text.begin());
  ranks_->broadcast(text.data(), text.size(), rank);
  fail(static_cast<Status>(failed->status), "rank ", rank, ": ", text.data());
}

}  // namespace optstep
