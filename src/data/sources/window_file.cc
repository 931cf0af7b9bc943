#include "data/sources/window_file.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "base/utf8.h"
#include "data/sources/text_lines.h"

namespace doppio {
namespace {

constexpr std::string_view kForm =
    "for each image write `# INDEX`, its path, its channels, height, width and number of windows "
    "on a line each, then `CLASS OVERLAP X1 Y1 X2 Y2` for each window";

class WindowParser {
 public:
  explicit WindowParser(const std::string& path) : lines_(path) {}

  WindowFile Run() && {
    while (HasWord()) ReadImage();
    return std::move(file_);
  }

 private:
  bool HasWord() {
    if (rest_.empty()) rest_ = lines_.Next().value_or("");
    return !rest_.empty();
  }

  void ExpectWord(std::string_view what) {
    if (!HasWord()) throw lines_.Fault(fmt::format("the file ends before {}", what), kForm);
  }

  template <typename T = int32_t>
  T Number(std::string_view what) {
    ExpectWord(what);
    const std::string_view word = TextLines::TakeWord(rest_);
    const char* const begin = word.data();
    const char* const end = begin + word.size();
    // Fractions are parsed as doubles, since tiny overlaps are out of a float's range.
    std::conditional_t<std::is_integral_v<T>, T, double> value = 0;
    const auto [stop, error] = std::from_chars(begin, end, value);
    if (error != std::errc() || stop != end || !std::isfinite(static_cast<T>(value))) {
      throw lines_.Fault(fmt::format("{} is \"{}\", which is not a {}number", what, Printable(word),
                                     std::is_integral_v<T> ? "whole " : ""),
                         kForm);
    }
    return static_cast<T>(value);
  }

  void ReadImage() {
    if (!rest_.starts_with('#')) {
      throw lines_.Fault(
          fmt::format(R"("{}" stands where an image's "#" should)", Printable(rest_)), kForm);
    }
    rest_ = TextLines::Trim(rest_.substr(1));
    Number("the image's index");
    ExpectWord("the image's path");
    file_.images.push_back({std::string(rest_), lines_.line()});
    rest_ = {};
    // These numbers are skipped, since the image file itself gives them.
    for (const char* what : {"the number of channels", "the height", "the width"}) Number(what);
    const int32_t count = Number("the number of windows");
    if (count < 0) throw lines_.Fault(fmt::format("the number of windows is {}", count), kForm);
    for (int32_t i = 0; i < count; ++i) ReadWindow();
  }

  void ReadWindow() {
    WindowFile::Window& window = file_.windows.emplace_back();
    window.image = static_cast<int>(file_.images.size()) - 1;
    window.label = Number("a window's class");
    window.line = lines_.line();
    window.overlap = Number<float>("the overlap");
    window.box = {Number("x1"), Number("y1"), Number("x2"), Number("y2")};
  }

  TextLines lines_;
  std::string_view rest_;  // The unread part of the current line.
  WindowFile file_;
};

}  // namespace

WindowFile ReadWindowFile(const std::string& path) { return WindowParser(path).Run(); }

}  // namespace doppio
