#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace doppio {

// Whether the byte continues a character.
inline bool IsContinuation(unsigned char c) { return (c & 0xC0) == 0x80; }

// The length of the UTF-8 sequence of several bytes that starts `text`, or 1 if there is none.
size_t CharacterLength(std::string_view text);

// `text` as valid UTF-8 without control characters, cut off after about `longest` bytes.
std::string ValidText(std::string_view text, size_t longest = std::string::npos);
// Returns `text` as valid UTF-8 without control characters, short enough for a message.
std::string Printable(std::string_view text);

}  // namespace doppio
