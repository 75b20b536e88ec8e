// Failures, and the words for them.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace optstep {

enum class Status : std::int32_t {
  ok,
  argument,
  name,
  value,
  nonfinite,
  memory,
  sequence,
  unsupported,
  io,
  corrupt,
  version,
  mismatch,
  internal
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string &message) : runtime_error(message), status_(status) {}
  [[nodiscard]] Status status() const { return status_; }

 private:
  Status status_;
};

struct Failure {
  Status status;
  const char *message;
};

// Of the exception in flight, and good for as long as that is.
Failure current_failure() noexcept;

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Status status, const Parts &...parts) {
  throw Error(status, concatenate(parts...));
}

// Fails with as many of the `known` names as fit, and the nearest to `meant`, or else to `name`.
[[noreturn]] void fail_unknown(std::string_view kind, std::string_view name,
                               std::span<const std::string_view> known,
                               std::string_view meant = {});

// In a large sorted map only the name's neighbours are searched for the nearest.
template <class Map>
[[noreturn]] void fail_unknown_key(std::string_view kind, std::string_view name, const Map &map) {
  constexpr std::size_t kNeighbours = 64;
  auto entry = map.lower_bound(name);
  for (std::size_t i = 0; i < kNeighbours && entry != map.begin(); ++i) --entry;
  std::vector<std::string_view> known;
  for (; known.size() < 2 * kNeighbours && entry != map.end(); ++entry)
    known.emplace_back(entry->first);
  fail_unknown(kind, name, known);
}

}  // namespace optstep
