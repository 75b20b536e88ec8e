#include "base/error.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <numeric>

namespace optstep {
namespace {

constexpr std::size_t kMessageBytes = 250;

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Levenshtein's, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  b = b.substr(0, Quoted::kMaxBytes);
  std::array<std::size_t, Quoted::kMaxBytes + 1> row{};
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a.substr(0, Quoted::kMaxBytes)) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(c) == lower(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row[b.size()];
}

}  // namespace

Failure current_failure() noexcept {
  try {
    throw;
  } catch (const Error &e) {
    return {e.status(), e.what()};
  } catch (const std::bad_alloc &) {
    return {Status::memory, "out of memory"};
  } catch (const std::exception &e) {
    return {Status::internal, e.what()};
  } catch (...) {
    return {Status::internal, "unknown exception"};
  }
}

void fail_unknown(std::string_view kind, std::string_view name,
                  std::span<const std::string_view> known, std::string_view meant) {
  std::string message = concatenate("unknown ", kind, " ", Quoted{name});
  if (known.empty()) fail(Status::name, message, "; there are none");
  const auto distance = [&](std::string_view other) {
    return edit_distance(meant.empty() ? name : meant, other);
  };
  message += concatenate("; the nearest is ", Quoted{std::ranges::min(known, {}, distance)},
                         ". Accepted:");
  for (const std::string_view other : known) {
    if (message.size() + other.size() >= kMessageBytes) fail(Status::name, message, " ...");
    message += concatenate(" ", other);
  }
  fail(Status::name, message);
}

}  // namespace optstep
