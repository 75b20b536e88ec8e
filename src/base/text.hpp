// Putting messages together, and checking a caller's text.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

#include "base/format.hpp"

namespace optstep {

// A caller's string in a message: quoted, and cut so that it cannot crowd out the rest.
struct Quoted {
  static constexpr std::size_t kMaxBytes = 72;

  std::string_view text;
};

// The longest prefix of at most `bytes` bytes that does not split a UTF-8 character.
std::string_view utf8_prefix(std::string_view text, std::size_t bytes);

bool is_utf8(std::string_view text);

void append(std::string &message, std::string_view text);
void append(std::string &message, Quoted quoted);
void append(std::string &message, double number);
void append(std::string &message, Format format);
void append(std::string &message, std::integral auto number) { message += std::to_string(number); }

template <class... Parts>
std::string concatenate(const Parts &...parts) {
  std::string message;
  (append(message, parts), ...);
  return message;
}

}  // namespace optstep
