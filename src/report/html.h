#pragma once

#include <string>
#include <string_view>

namespace doppio {

// Escapes any bytes for use between tags or in an attribute's quotes.
std::string HtmlText(std::string_view text);

// Formats `number` with four significant digits, or from 1,000 to 10 million as a whole number.
std::string ShortNumber(double number);

}  // namespace doppio
