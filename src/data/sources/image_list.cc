#include "data/sources/image_list.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <filesystem>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/problems.h"
#include "data/sources/text_lines.h"
#include "format/io/input_path.h"

namespace doppio {
namespace {

constexpr std::string_view kLineForm =
    "write a file name, a blank and a whole number, such as `cats/1.jpg 3`";
constexpr std::string_view kSeparators = " \t,;";

// Returns the last word, or "" unless `text` has several words.
std::string_view LastWord(std::string_view text) {
  const size_t blank = text.find_last_of(TextLines::kBlanks);
  return blank == std::string_view::npos ? "" : text.substr(blank + 1);
}

// NumPy writes the label 2 as 2.000000000000000000e+00, and pandas as 2.0.
std::optional<double> ParseLabel(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  double number = 0;
  const auto [stop, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && stop == word.end() ? std::optional(number) : std::nullopt;
}

ListedImage ParseLabelledLine(std::string_view text, const TextLines& lines) {
  const auto fault = [&](std::string_view cause) { return lines.Fault(cause, kLineForm); };
  const std::string_view word = LastWord(text);
  if (word.empty())
    throw fault(fmt::format("\"{:.200}\" has no label, but other lines have", text));
  const std::optional<double> label = ParseLabel(word);
  if (!label || *label != std::trunc(*label)) {
    throw fault(fmt::format("the label \"{:.200}\" is not a whole number", word));
  }
  if (*label < std::numeric_limits<int>::min() || *label > std::numeric_limits<int>::max()) {
    throw fault(fmt::format("the label {:.200} does not fit 32 bits", word));
  }
  text.remove_suffix(word.size());
  return {std::string(TextLines::Trim(text)), static_cast<int>(*label), lines.line()};
}

// Refuses a name that is no file but starts with one, since the rest was meant as labels. Lists
// have millions of lines, so after the first only a name with words after a dot is looked up.
void ExpectNoMoreColumns(std::string_view text, std::string_view name, bool is_first,
                         const std::string& root, const TextLines& lines) {
  const auto is_file = [&](std::string_view start) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(FindInput(root + std::string(start)), ignored);
  };
  size_t end = name.find_first_of(kSeparators, is_first ? 0 : name.find('.', name.rfind('/') + 1));
  if (end == std::string_view::npos || is_file(name)) return;
  while (end != std::string_view::npos && !is_file(name.substr(0, end))) {
    end = name.find_first_of(kSeparators, end + 1);
  }
  if (end == std::string_view::npos) return;
  const std::string_view rest = TextLines::Trim(text.substr(end));
  if (LastWord(rest).empty() && rest.find_first_of(",;") == std::string_view::npos) {
    throw lines.Fault(fmt::format("the label \"{:.200}\" is not a whole number", rest), kLineForm);
  }
  throw lines.Fault(
      fmt::format(R"("{:.200}" is followed by "{:.200}", not by a blank and one label)",
                  name.substr(0, end), rest),
      fmt::format("{}; for several labels, use an HDF5Data layer beside the images", kLineForm));
}

}  // namespace

ImageList ReadImageList(const std::string& path, const std::string& root) {
  TextLines lines(path);
  ImageList list{.has_labels = false};
  while (const std::optional<std::string_view> text = lines.Next()) {
    list.has_labels = ParseLabel(LastWord(*text)).has_value();
    if (list.has_labels) break;
  }
  lines.Rewind();
  Problems problems;
  while (const std::optional<std::string_view> text = lines.Next()) {
    problems.Try([&] {
      ListedImage image = list.has_labels ? ParseLabelledLine(*text, lines)
                                          : ListedImage{std::string(*text), 0, lines.line()};
      ExpectNoMoreColumns(*text, image.name, list.images.empty(), root, lines);
      list.images.push_back(std::move(image));
    });
    if (problems.full()) break;
  }
  problems.ThrowIfAny();
  if (list.images.empty()) throw Error(path, "the list has no images", kLineForm);
  return list;
}

std::vector<std::string> ReadClassNames(const std::string& path, const std::string& where) {
  constexpr std::string_view kFix = "write each class on a line of its own";
  TextLines lines(path, where);
  std::vector<std::string> names;
  while (const std::optional<std::string_view> name = lines.Next()) {
    if (const int64_t line = std::ssize(names) + 1; line != lines.line()) {
      throw Error(fmt::format("{}:{}", path, line),
                  "the line is empty, which would shift the labels after it", kFix);
    }
    names.emplace_back(*name);
  }
  if (names.empty()) throw Error(path, "the file names no class", kFix);
  return names;
}

std::string ClassesPath(const std::string& store) {
  return store.substr(0, store.find_last_not_of('/') + 1) + ".classes.txt";
}

}  // namespace doppio
