#include "base/utf8.h"

#include <fmt/core.h>

#include <algorithm>

namespace doppio {

size_t CharacterLength(std::string_view text) {
  const unsigned char lead = text[0];
  if (lead < 0xC2 || lead > 0xF4) return 1;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < length || !std::ranges::all_of(text.substr(1, length - 1), IsContinuation)) {
    return 1;
  }
  const int start = lead << 8 | static_cast<unsigned char>(text[1]);
  const bool is_overlong = (lead == 0xE0 && start < 0xE0A0) || (lead == 0xF0 && start < 0xF090);
  const bool is_no_character = (lead == 0xED && start >= 0xEDA0) || start >= 0xF490;
  return is_overlong || is_no_character ? 1 : length;
}

std::string ValidText(std::string_view text, size_t longest) {
  std::string result;
  while (!text.empty() && result.size() < longest) {
    const size_t length = CharacterLength(text);
    if (const unsigned char c = text[0]; length == 1 && (c < ' ' || c > '~')) {
      result += fmt::format("\\x{:02x}", c);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return text.empty() ? result : result + "...";
}

std::string Printable(std::string_view text) { return ValidText(text, /*longest=*/200); }

}  // namespace doppio
