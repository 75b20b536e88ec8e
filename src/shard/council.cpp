#include "shard/council.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace optstep {

Council::Council(std::unique_ptr<Ranks> ranks)
    : ranks_(std::move(ranks)), ballots_(ranks_->size()) {}

bool Council::vote(std::uint64_t fingerprint) {
  cast({fingerprint, 0}, {});
  return std::ranges::count(ballots_, fingerprint, &Ballot::fingerprint) == std::ssize(ballots_);
}

std::string Council::announce(std::string text) {
  std::size_t size = text.size();
  ranks_->broadcast(&size, sizeof size, 0);
  together([&] { text.resize(size); });
  ranks_->broadcast(text.data(), size, 0);
  return text;
}

void Council::object() {
  const auto [status, message] = current_failure();
  cast({0, static_cast<std::int64_t>(status)}, message);
  throw;  // not reached, since a rank has failed
}

void Council::cast(const Ballot &ballot, std::string_view message) {
  ranks_->all_gather(&ballot, ballots_.data(), sizeof ballot);
  const auto failed = std::ranges::find_if(ballots_, [](const Ballot &b) { return b.status != 0; });
  if (failed == ballots_.end()) return;
  const std::size_t rank = failed - ballots_.begin();
  std::array<char, 256> text{};
  std::ranges::copy(utf8_prefix(message, text.size() - 1), text.begin());
  ranks_->broadcast(text.data(), text.size(), rank);
  fail(static_cast<Status>(failed->status), "rank ", rank, ": ", text.data());
}

}  // namespace optstep
