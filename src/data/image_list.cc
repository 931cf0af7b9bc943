#include "data/image_list.h"

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <string_view>
#include <system_error>
#include <unordered_set>

#include "base/error.h"
#include "base/problems.h"
#include "data/text_lines.h"

namespace doppio {
namespace {

constexpr std::string_view kLineForm =
    "write a file name, a blank and a whole number, such as `cats/1.jpg 3`";

ListedImage ParseLine(std::string_view text, const TextLines& lines) {
  const auto fault = [&](std::string_view cause) { return lines.Fault(cause, kLineForm); };
  const size_t blank = text.find_last_of(TextLines::kBlanks);
  if (blank == std::string_view::npos) throw fault(fmt::format("\"{:.200}\" has no label", text));
  const std::string_view word = text.substr(blank + 1);
  ListedImage image{.name = std::string(TextLines::Trim(text.substr(0, blank))),
                    .line = lines.line()};
  const bool has_plus = word.starts_with('+') && !word.starts_with("+-");
  const char* const begin = word.data() + (has_plus ? 1 : 0);
  const char* const end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(begin, end, image.label);
  if (error == std::errc::result_out_of_range) {
    throw fault(fmt::format("the label {:.200} does not fit 32 bits", word));
  }
  if (error != std::errc() || stop != end) {
    throw fault(fmt::format("the label \"{:.200}\" is not a whole number", word));
  }
  return image;
}

}  // namespace

std::vector<ListedImage> ReadImageList(const std::string& path, const std::string& where) {
  TextLines lines(path, where);
  std::vector<ListedImage> images;
  Problems problems;
  while (const std::optional<std::string_view> text = lines.Next()) {
    problems.Try([&] { images.push_back(ParseLine(*text, lines)); });
    if (problems.full()) break;
  }
  problems.ThrowIfAny();
  if (images.empty()) throw Error(path, "the list has no images", kLineForm);
  return images;
}

std::vector<std::string> ReadClassNames(const std::string& path, const std::string& where) {
  constexpr std::string_view kFix = "write each class once, on a line of its own";
  TextLines lines(path, where);
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  while (const std::optional<std::string_view> name = lines.Next()) {
    if (const int64_t line = std::ssize(names) + 1; line != lines.line()) {
      throw Error(fmt::format("{}:{}", path, line),
                  "the line is empty, which would shift the labels after it", kFix);
    }
    if (!seen.insert(*name).second) {
      throw lines.Fault(fmt::format("\"{:.200}\" is repeated", *name), kFix);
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
