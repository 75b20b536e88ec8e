#include "base/text.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "base/decimal.hpp"

namespace optstep {

bool is_utf8(std::string_view text) {
  try {
    static_cast<void>(nlohmann::json(text).dump());
    return true;
  } catch (const nlohmann::json::type_error &) {
    return false;
  }
}

std::string_view utf8_prefix(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80U) --bytes;
  return text.substr(0, bytes);
}

void append(std::string &message, std::string_view text) { message += text; }

void append(std::string &message, Quoted quoted) {
  const std::string_view shown = utf8_prefix(quoted.text, Quoted::kMaxBytes);
  message += concatenate("'", shown, shown.size() < quoted.text.size() ? "...'" : "'");
}

void append(std::string &message, double number) { message += to_decimal(number); }

void append(std::string &message, Format format) {
  constexpr std::array kNames{"f32", "f64", "bf16", "f16"};
  const auto index = static_cast<std::int32_t>(format);
  message += index >= 0 && index < std::ssize(kNames) ? kNames.at(index)
                                                      : concatenate("unknown type ", index);
}

}  // namespace optstep
