#include "format/prototxt/text_scanner.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"

namespace doppio {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsWordCharacter(char c) {
  return IsDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.';
}

size_t SkipSpaceAndComments(std::string_view text, size_t offset) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  constexpr std::string_view kCommentEnds("\n\0", 2);  // Protobuf too ends a comment at a NUL.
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

}  // namespace doppio
