#include "comm/join/wording.h"

#include <fmt/core.h>

#include <algorithm>

namespace doppio {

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
