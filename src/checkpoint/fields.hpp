// The text of a metadata value: `name=value` fields with spaces between. No locale affects it.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/decimal.hpp"
#include "base/error.hpp"

namespace optstep::checkpoint {

// With commas between.
std::string join(const auto &numbers) {
  std::string text;
  for (const auto number : numbers) {
    if (!text.empty()) text += ',';
    append(text, number);
  }
  return text;
}

// Always 16 digits, so that a header's length is known before its checksums are.
std::string hexadecimal(std::uint64_t number);

template <class Value>
void add_field(std::string &text, std::string_view name, const Value &value) {
  if (!text.empty()) text += ' ';
  text.append(name) += '=';
  append(text, value);
}

// Removes the text up to the first separator, and the separator, and returns that text.
std::string_view take_until(char separator, std::string_view &text);

// Nothing, unless all of the text is a number of this type.
template <class T, class... Base>
std::optional<T> from_text(std::string_view text, Base... base) {
  if constexpr (std::is_floating_point_v<T>) {
    return from_decimal(text);
  } else {
    T value{};
    const char *end = text.data() + text.size();
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `end` bounds it
    const auto result = std::from_chars(text.data(), end, value, base...);
    return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
  }
}

class Fields {
 public:
  using Field = std::pair<std::string_view, std::string_view>;

  // `key` is for messages. Both strings must outlive this.
  Fields(std::string_view key, std::string_view text);

  [[nodiscard]] bool has(std::string_view name) const;

  // These remove a field, and all but the first fail if it is missing.
  std::optional<std::string_view> take_optional(std::string_view name);
  std::string_view take_text(std::string_view name);
  bool take_switch(std::string_view name);
  std::vector<std::size_t> take_list(std::string_view name, std::size_t most);
  template <class T>
  T take(std::string_view name) {
    return parse<T>({name, take_text(name)});
  }

  [[nodiscard]] std::span<const Field> rest() const { return fields_; }
  // Fails if a field is left.
  void finish() const;

  template <class T, class... Base>
  [[nodiscard]] T parse(const Field &field, Base... base) const {
    if (const auto value = from_text<T>(field.second, base...)) return *value;
    fail_field(field.first, "is malformed");
  }

  [[noreturn]] void fail_field(std::string_view name, std::string_view problem) const;

 private:
  std::string_view key_;
  std::vector<Field> fields_;
};

// For a name in a sound file that this library does not know.
[[noreturn]] void fail_newer(std::string_view kind, std::string_view name);

}  // namespace optstep::checkpoint
