#include "data/image_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <string_view>
#include <system_error>
#include <unordered_set>

#include "base/error.h"
#include "base/problems.h"
#include "format/file_kind.h"
#include "format/input_file.h"

namespace doppio {
namespace {

constexpr std::string_view kBlanks = " \t\v\f";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kLineForm =
    "write a file name, a blank and a whole number, such as `cats/1.jpg 3`";

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Takes a line off the front of `text`. It ends with LF, CRLF or CR.
std::string_view TakeLine(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  // Not only on the first line: lists are often joined with cat.
  return Trim(line.substr(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

ListedImage ParseLine(std::string_view text, const std::string& path, int line) {
  const auto fault = [&](std::string_view cause) {
    return Error(fmt::format("{}:{}", path, line), cause, kLineForm);
  };
  if (text.find('\0') != std::string_view::npos) throw fault("the line holds a zero byte");
  const size_t blank = text.find_last_of(kBlanks);
  if (blank == std::string_view::npos) throw fault(fmt::format("\"{:.200}\" has no label", text));
  const std::string_view word = text.substr(blank + 1);
  ListedImage image{.name = std::string(Trim(text.substr(0, blank))), .line = line};
  const std::string_view digits = word.substr(word.starts_with('+') && !word.starts_with("+-"));
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, image.label);
  if (error == std::errc::result_out_of_range) {
    throw fault(fmt::format("the label {:.200} does not fit 32 bits", word));
  }
  if (error != std::errc() || stop != end) {
    throw fault(fmt::format("the label \"{:.200}\" is not a whole number", word));
  }
  return image;
}

void ExpectText(const InputFile& file) {
  if (file.content.starts_with("\xFF\xFE") || file.content.starts_with("\xFE\xFF")) {
    throw Error(file.path, "the list is in UTF-16", "save it as UTF-8");
  }
  if (!IsText(file.content)) {
    throw file.Fault("this is binary data, not a list", "give a text file in UTF-8");
  }
}

}  // namespace

std::vector<ListedImage> ReadImageList(const std::string& path, const std::string& where) {
  const InputFile file = ReadInputFile(path, where);
  ExpectText(file);
  std::vector<ListedImage> images;
  Problems problems;
  std::string_view rest = file.content;
  for (int line = 1; !rest.empty() && !problems.full(); ++line) {
    const std::string_view text = TakeLine(rest);
    if (!text.empty()) problems.Try([&] { images.push_back(ParseLine(text, path, line)); });
  }
  problems.ThrowIfAny();
  if (images.empty()) throw Error(path, "the list has no images", kLineForm);
  return images;
}

std::vector<std::string> ReadClassNames(const std::string& path, const std::string& where) {
  constexpr std::string_view kFix = "write each class once, on a line of its own";
  const InputFile file = ReadInputFile(path, where);
  ExpectText(file);
  std::vector<std::string> names;
  for (std::string_view rest = file.content; !rest.empty();) names.emplace_back(TakeLine(rest));
  while (!names.empty() && names.back().empty()) names.pop_back();
  if (names.empty()) throw Error(path, "the file names no class", kFix);
  std::unordered_set<std::string_view> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!names[i].empty() && seen.insert(names[i]).second) continue;
    throw Error(fmt::format("{}:{}", path, i + 1),
                names[i].empty() ? "the line is empty, which would shift the labels after it"
                                 : fmt::format("\"{:.200}\" is repeated", names[i]),
                kFix);
  }
  return names;
}

}  // namespace doppio
