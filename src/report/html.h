#pragma once

#include <string>
#include <string_view>

namespace doppio {

// Any bytes as text, between tags or in an attribute's quotes.
std::string HtmlText(std::string_view text);

// Four digits, or from 1,000 up the whole number.
std::string ShortNumber(double number);

}  // namespace doppio
