#include "base/text.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <utility>

namespace doppio {
namespace {

// Levenshtein's distance, ignoring case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) pieces.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

std::string ClosestWord(std::string_view word, const std::vector<std::string>& candidates) {
  std::string closest;
  size_t limit = 2 + word.size() / 5;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = EditDistance(word, candidate); distance < limit) {
      limit = distance;
      closest = candidate;
    }
  }
  return closest;
}

std::string SuggestWord(std::string_view word, const std::vector<std::string>& candidates,
                        std::string_view otherwise) {
  const std::string closest = ClosestWord(word, candidates);
  return closest.empty() ? std::string(otherwise) : fmt::format("did you mean \"{}\"?", closest);
}

std::string Counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string Grouped(double number) {
  std::string text = fmt::format("{:.0f}", number);
  const int sign = text.starts_with('-') ? 1 : 0;
  for (auto at = std::ssize(text) - 3; at > sign; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string ClockTime(double seconds) {
  const int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string AlignColumns(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignments) {
  const auto characters = [](const std::string& cell) {
    return std::ranges::count_if(cell, [](unsigned char c) { return (c & 0xC0) != 0x80; });
  };
  std::vector<int64_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters(row[i]));
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - characters(row[i]), ' ');
      line += alignments[std::min(i, alignments.size() - 1)] == '>' ? gap + row[i] : row[i] + gap;
      line += "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string SomeOf(std::span<const std::string> names) {
  constexpr size_t kAtEachEnd = 3;
  if (names.empty()) return "none";
  if (names.size() <= 2 * kAtEachEnd + 1) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{}, ..., {}", fmt::join(names.first(kAtEachEnd), ", "),
                     fmt::join(names.last(kAtEachEnd), ", "));
}

}  // namespace doppio
