#pragma once

#include <string>
#include <string_view>

namespace doppio {

// Any bytes as a JSON string, with its quotes.
std::string JsonString(std::string_view text);

}  // namespace doppio
