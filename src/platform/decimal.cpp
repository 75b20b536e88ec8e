#include "base/decimal.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace optstep {

#if defined(__cpp_lib_to_chars)
std::string to_decimal(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

std::optional<double> from_decimal(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}
#else
// With libc++, to_chars of a double needs macOS 13.3, and from_chars macOS 26. C's functions serve,
// once the locale's decimal point is exchanged for ours. Some powers of two take a digit more.
namespace {

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  const std::size_t at = text.find(from);
  return at == std::string::npos ? text : text.replace(at, from.size(), to);
}

std::string printed(const char *format, int digits, double number) {
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), format, digits, number);
  return replaced(text.data(), std::localeconv()->decimal_point, ".");
}

}  // namespace

std::string to_decimal(double number) {
  constexpr int kMostDigits = 16;  // after the point
  if (!std::isfinite(number)) return printed("%.*f", 0, number);
  for (int digits = 0;; ++digits) {
    const std::string scientific = printed("%.*e", digits, number);
    if (digits < kMostDigits && from_decimal(scientific) != number) continue;
    const int exponent = std::stoi(scientific.substr(scientific.find('e') + 1));
    const std::string fixed = printed("%.*f", std::max(0, digits - exponent), number);
    return fixed.size() <= scientific.size() ? fixed : scientific;
  }
}

std::optional<double> from_decimal(std::string_view text) {
  // strtod would also take a plus, spaces, hexadecimal and the locale's point.
  if (text.empty() || text.front() == '+') return std::nullopt;
  if (text.find_first_not_of("0123456789+-.eEinfatyINFATY") != text.npos) return std::nullopt;
  const std::string local = replaced(std::string(text), ".", std::localeconv()->decimal_point);
  char *end = nullptr;
  errno = 0;
  const double number = std::strtod(local.c_str(), &end);
  const bool is_in_range = errno != ERANGE || (number != 0 && std::isfinite(number));
  if (!is_in_range || *end != '\0') return std::nullopt;
  return number;
}
#endif

}  // namespace optstep
