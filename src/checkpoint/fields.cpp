#include "checkpoint/fields.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/safetensors.hpp"

namespace optstep::checkpoint {
namespace {

constexpr std::size_t kMaxFields = 64;

}  // namespace

std::string hexadecimal(std::uint64_t number) {
  std::array<char, 16> digits{};
  char *end = std::to_chars(digits.begin(), digits.end(), number, 16).ptr;
  return std::string(digits.end() - end, '0').append(digits.begin(), end);
}

std::string_view take_until(char separator, std::string_view &text) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

Fields::Fields(std::string_view key, std::string_view text) : key_(key) {
  fields_.reserve(kMaxFields);
  while (!text.empty()) {
    std::string_view value = take_until(' ', text);
    const std::string_view name = take_until('=', value);
    if (take_optional(name)) fail_field(name, "is given twice");
    if (fields_.size() == kMaxFields) fail_field(name, "is one too many");
    fields_.emplace_back(name, value);
  }
}

bool Fields::has(std::string_view name) const {
  return std::ranges::count(fields_, name, &Field::first) != 0;
}

std::optional<std::string_view> Fields::take_optional(std::string_view name) {
  const auto found = std::ranges::find(fields_, name, &Field::first);
  if (found == fields_.end()) return std::nullopt;
  const std::string_view value = found->second;
  fields_.erase(found);
  return value;
}

std::string_view Fields::take_text(std::string_view name) {
  if (const auto value = take_optional(name)) return *value;
  fail_field(name, "is missing");
}

bool Fields::take_switch(std::string_view name) {
  const auto value = take<unsigned>(name);
  if (value > 1) fail_field(name, "is not 0 or 1");
  return value == 1;
}

std::vector<std::size_t> Fields::take_list(std::string_view name, std::size_t most) {
  std::vector<std::size_t> numbers;
  for (std::string_view text = take_text(name); !text.empty();) {
    if (numbers.size() == most) fail_field(name, "is too long");
    numbers.push_back(parse<std::size_t>({name, take_until(',', text)}));
  }
  return numbers;
}

void Fields::finish() const {
  if (!fields_.empty()) fail_newer("field", fields_.front().first);
}

void Fields::fail_field(std::string_view name, std::string_view problem) const {
  fail_damaged("field ", Quoted{name}, " of ", Quoted{key_}, " ", problem);
}

void fail_newer(std::string_view kind, std::string_view name) {
  fail(Status::version, "the checkpoint has the unknown ", kind, " ", Quoted{name},
       "; it needs a newer optstep");
}

}  // namespace optstep::checkpoint
