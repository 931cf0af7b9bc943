#include "format/text_scanner.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace doppio {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsWordCharacter(char c) {
  return IsDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.';
}
bool IsContinuation(unsigned char c) { return (c & 0xC0) == 0x80; }

// The length of the UTF-8 sequence of several bytes that starts `text`, or 1 if there is none.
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

size_t SkipSpaceAndComments(std::string_view text, size_t offset) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  constexpr std::string_view kCommentEnds("\n\0", 2);  // As for protobuf.
  offset = text.find_first_not_of(kSpace, offset);
  while (offset < text.size() && text[offset] == '#') {
    offset = text.find_first_not_of(kSpace, text.find_first_of(kCommentEnds, offset));
  }
  return std::min(offset, text.size());
}

Token WordAt(std::string_view rest) {
  const bool is_number = (IsDigit(rest[0]) || rest[0] == '.');
  const auto is_exponent_sign = [&](size_t i) {
    return is_number && (rest[i] == '-' || rest[i] == '+') &&
           (rest[i - 1] == 'e' || rest[i - 1] == 'E');
  };
  size_t end = 1;
  while (end < rest.size() && (IsWordCharacter(rest[end]) || is_exponent_sign(end))) ++end;
  return {Token::Kind::kWord, rest.substr(0, end)};
}

Token StringAt(std::string_view rest) {
  size_t end = 1;
  for (bool escaped = false; end < rest.size() && rest[end] != '\n'; ++end) {
    if (!escaped && rest[end] == rest[0]) return {Token::Kind::kString, rest.substr(0, end + 1)};
    escaped = !escaped && rest[end] == '\\';
  }
  return {Token::Kind::kOpenString, rest.substr(0, end)};
}

Token TokenAt(std::string_view rest) {
  if (rest.empty()) return {};
  if (rest[0] == '"' || rest[0] == '\'') return StringAt(rest);
  if (IsWordCharacter(rest[0])) return WordAt(rest);
  return {Token::Kind::kSymbol, rest.substr(0, CharacterLength(rest))};
}

}  // namespace

Token TextScanner::Take() {
  const size_t offset = SkipSpaceAndComments(text_, next_.offset + next_.text.size());
  Token token = TokenAt(text_.substr(offset));
  token.offset = offset;
  return std::exchange(next_, token);
}

bool TextScanner::TakeIf(std::string_view text) {
  if (next_.text != text) return false;
  Take();
  return true;
}

int LineAt(std::string_view text, size_t offset) {
  return 1 + static_cast<int>(std::ranges::count(text.substr(0, offset), '\n'));
}

int ColumnAt(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  return 1 + static_cast<int>(std::ssize(line) - std::ranges::count_if(line, IsContinuation));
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
