#include "data/sources/text_lines.h"

#include <fmt/core.h>

#include <algorithm>

#include "format/io/file_kind.h"

namespace doppio {

TextLines::TextLines(const std::string& path, const std::string& where)
    : file_(ReadInputFile(path, where)), rest_(file_.content) {
  if (rest_.starts_with("\xFF\xFE") || rest_.starts_with("\xFE\xFF")) {
    throw Error(path, "the file is in UTF-16", "save it as UTF-8");
  }
  if (!IsText(rest_) || rest_.find('\0') != std::string_view::npos) {
    throw file_.Fault("this is binary data, not a list", "give a text file in UTF-8");
  }
}

std::optional<std::string_view> TextLines::Next() {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (!rest_.empty()) {
    ++line_;
    const auto is_end = [](char c) { return c == '\n' || c == '\r'; };
    std::string_view text(rest_.begin(), std::ranges::find_if(rest_, is_end));
    rest_.remove_prefix(text.size());
    if (rest_.starts_with('\r')) rest_.remove_prefix(1);
    if (rest_.starts_with('\n')) rest_.remove_prefix(1);
    // A byte order mark can start any line, since lists are often joined with cat.
    if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
    text = Trim(text);
    if (!text.empty()) return text;
  }
  return std::nullopt;
}

void TextLines::Rewind() {
  rest_ = file_.content;
  line_ = 0;
}

Error TextLines::Fault(std::string_view cause, std::string_view fix) const {
  return {fmt::format("{}:{}", file_.path, line_), cause, fix};
}

std::string_view TextLines::Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string_view TextLines::TakeWord(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(kBlanks));
  text = Trim(text.substr(word.size()));
  return word;
}

}  // namespace doppio
