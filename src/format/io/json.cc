#include "format/io/json.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/utf8.h"

namespace doppio {

std::string JsonString(std::string_view text) {
  // JSON must be valid UTF-8, and a prototxt need not be.
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  std::string quoted = "\"";
  for (const char c : is_ascii ? std::string(text) : ValidText(text)) {
    const auto byte = static_cast<unsigned char>(c);
    quoted +=
        byte < ' ' || c == '"' || c == '\\' ? fmt::format("\\u{:04x}", byte) : std::string(1, c);
  }
  return quoted + '"';
}

}  // namespace doppio
