#include "comm/transport/mpi/tcp_interfaces.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace doppio {

TcpInterfaces ChooseTcpInterfaces(const TcpInterfaces& in_effect, const std::string& wanted,
                                  const std::vector<std::string>& names) {
  const bool excludes = in_effect.exclude != kDefaultTcpExclusion;
  if (wanted.empty()) {
    if (excludes || !in_effect.include.empty()) return {};
    return {.exclude = fmt::format("{},docker0,virbr0", kDefaultTcpExclusion)};
  }
  if (!in_effect.include.empty()) return {.include = wanted};
  // Excluding the others works too where a file has set the exclusion to its default.
  std::set<std::string> others(names.begin(), names.end());
  others.insert("sppp");
  others.erase(wanted);
  // Open MPI excludes all interfaces whose names begin with an entry.
  const auto clash = std::ranges::find_if(
      others, [&](const std::string& other) { return wanted.starts_with(other); });
  if (clash == others.end()) return {.exclude = fmt::format("{}", fmt::join(others, ","))};
  if (!excludes) return {.include = wanted};
  throw Error("--interface",
              fmt::format("Open MPI's files set btl_tcp_if_exclude ({}), which cannot leave out {} "
                          "and keep {}",
                          in_effect.exclude, *clash, wanted),
              "take btl_tcp_if_exclude out of its parameter files, or leave --interface out");
}

}  // namespace doppio
