#include "comm/join/wording.h"

#include <fmt/core.h>

#include <algorithm>

namespace doppio {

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

std::string Describe(const Master& master) {
  const std::string& port = master.port_setting;
  return fmt::format("{}:{} ({}{})", master.address, master.port, master.address_setting,
                     port == master.address_setting ? "" : ", " + port);
}

Error NeverCame(const std::vector<int>& missing, const World& world, const std::string& place,
                std::chrono::milliseconds time, const std::string& remark) {
  return {"",
          fmt::format("{} of {} never came to {} within {}{}", ListRanks(missing), world.size,
                      place, InSeconds(time), remark),
          "see that those ranks were started and what they print, or raise --connect_timeout"};
}

bool WaitNotice::IsDue() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_) return false;
  gap_ = std::min<std::chrono::steady_clock::duration>(2 * gap_, std::chrono::minutes(1));
  next_ = now + gap_;
  return true;
}

}  // namespace doppio
