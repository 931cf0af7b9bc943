#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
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

}  // namespace doppio
