#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "format/io/input_file.h"

namespace doppio {

// Steps through the lines of a text file that are not blank. They may end with LF, CRLF or CR.
class TextLines {
 public:
  static constexpr std::string_view kBlanks = " \t\v\f";

  // Throws Error if the file cannot be read or is not text in UTF-8. `where` gave the path.
  explicit TextLines(const std::string& path, const std::string& where = "");
  TextLines(const TextLines&) = delete;
  TextLines& operator=(const TextLines&) = delete;

  // Returns the next line, without surrounding blanks or a byte order mark, or nullopt at the end
  // of the file.
  std::optional<std::string_view> Next();
  // Starts again before the first line.
  void Rewind();
  // The number of the line that Next last returned, counted from 1.
  int line() const { return line_; }
  // Returns an error at the line that Next last returned.
  Error Fault(std::string_view cause, std::string_view fix) const;

  static std::string_view Trim(std::string_view text);
  // Takes the first word, and the blanks after it, off a trimmed text.
  static std::string_view TakeWord(std::string_view& text);

 private:
  InputFile file_;
  std::string_view rest_;
  int line_ = 0;
};

}  // namespace doppio
