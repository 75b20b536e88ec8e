// Doubles as text, in no locale. Not every standard library has this, so platform/ defines it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace optstep {

// The shortest text that reads back as the number, as std::to_chars writes it.
std::string to_decimal(double number);

// Nothing, unless all of the text is a number within range.
std::optional<double> from_decimal(std::string_view text);

}  // namespace optstep
