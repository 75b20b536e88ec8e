#include "base/error.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <new>
#include <numeric>

namespace optstep {
namespace {

constexpr std::size_t kQuotedBytes = 72;
constexpr std::size_t kMessageBytes = 250;

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Levenshtein's, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  b = b.substr(0, kQuotedBytes);
  std::array<std::size_t, kQuotedBytes + 1> row{};
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a.substr(0, kQuotedBytes)) {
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

std::string_view utf8_prefix(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80U) --bytes;
  return text.substr(0, bytes);
}

void append(std::string &message, std::string_view text) { message += text; }

void append(std::string &message, Quoted quoted) {
  const std::string_view shown = utf8_prefix(quoted.text, kQuotedBytes);
  message += concatenate("'", shown, shown.size() < quoted.text.size() ? "...'" : "'");
}

void append(std::string &message, double number) {
  std::array<char, 32> digits{};
  message.append(digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

void append(std::string &message, Format format) {
  constexpr std::array kNames{"f32", "f64", "bf16", "f16"};
  const auto index = static_cast<std::int32_t>(format);
  message += index >= 0 && index < std::ssize(kNames) ? kNames.at(index)
                                                      : concatenate("unknown type ", index);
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
