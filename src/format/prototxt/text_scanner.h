#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace doppio {

struct Token {
  enum class Kind {
    kEnd,
    kWord,  // A name or a number without its sign.
    kString,
    kOpenString,  // Its closing quote is missing.
    kSymbol,      // Any other single character.
  };
  Kind kind = Kind::kEnd;
  std::string_view text;  // As typed, with its quotes.
  size_t offset = 0;

  bool OpensBlock() const { return text == "{" || text == "<"; }
  bool ClosesBlock() const { return text == "}" || text == ">"; }
  bool IsQuoted() const { return kind == Kind::kString || kind == Kind::kOpenString; }
  std::string_view Unquoted() const {
    return IsQuoted() ? text.substr(1, text.size() - (kind == Kind::kString ? 2 : 1)) : text;
  }
};

// Cuts any text into the tokens of a prototxt. It never fails, unlike protobuf's tokenizer, and a
// copy of it looks ahead. The text must outlive it.
class TextScanner {
 public:
  explicit TextScanner(std::string_view text) : text_(text) { Take(); }

  const Token& Peek() const { return next_; }
  Token Take();
  bool TakeIf(std::string_view text);

 private:
  std::string_view text_;
  Token next_;
};

// Return the line and the column of `offset`, counted from 1. Columns count characters, not bytes.
int LineAt(std::string_view text, size_t offset);
int ColumnAt(std::string_view text, size_t offset);

}  // namespace doppio
