#include "world/wording.h"

#include <fmt/core.h>

namespace doppio {

std::string NameOfRank(int rank, const std::string& host) {
  return fmt::format("rank {} on {}", rank, host);
}

std::string ListRanks(const std::vector<int>& ranks) {
  constexpr int kMostRuns = 8;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  int runs = 0;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (runs++ == kMostRuns) return fmt::format("{} and {} more", text, ranks.size() - first);
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("{}{}", last == first + 1 ? ", " : "-", ranks[last]);
  }
  return text;
}

std::string InSeconds(std::chrono::milliseconds time) {
  return fmt::format("{:g} s", std::chrono::duration<double>(time).count());
}

}  // namespace doppio
