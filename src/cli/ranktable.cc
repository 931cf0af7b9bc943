#include "cli/ranktable.h"

#include <fmt/core.h>
#include <gflags/gflags.h>
#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/logging.h"
#include "world/environment.h"
#include "world/host_list.h"
#include "world/rank_table.h"
#include "world/route.h"
#include "world/text_file.h"

// NOLINTBEGIN(readability-identifier-naming)
DEFINE_string(hosts, "", "hosts and their numbers of devices, such as a:8,b:8 or gpu[01-16]:4");
DECLARE_string(topology);
// NOLINTEND(readability-identifier-naming)

namespace doppio {
namespace {

constexpr int kMaxDevicesPerHost = 1024;
constexpr int kMaxRanks = 1 << 18;

struct ListedHost {
  std::string name;
  int devices = 1;
};

ListedHost ParseHost(const std::string& entry) {
  const size_t colon = entry.rfind(':');
  ListedHost host{entry.substr(0, colon)};
  if (colon != std::string::npos) host.devices = ParseInt(entry.substr(colon + 1)).value_or(0);
  if (IsHostOrAddress(host.name) && host.devices >= 1 && host.devices <= kMaxDevicesPerHost) {
    return host;
  }
  throw Error("--hosts", fmt::format("\"{}\" is not a host with a number of devices", entry),
              fmt::format("write NAME:DEVICES with 1 to {} devices, as in a:8,10.0.0.2:8",
                          kMaxDevicesPerHost));
}

std::vector<ListedHost> HostsFromFlag() {
  std::vector<ListedHost> hosts;
  std::set<std::string> seen;
  for (const std::string& entry : ExpandHostList(FLAGS_hosts, "--hosts")) {
    const ListedHost& host = hosts.emplace_back(ParseHost(entry));
    if (seen.insert(LowerCase(host.name)).second) continue;
    throw Error("--hosts", fmt::format("it names {} twice", host.name),
                "name each host once, with all its devices");
  }
  return hosts;
}

std::string TableText(std::vector<ListedHost> hosts) {
  // Digits compare as numbers, so 10.0.0.10 follows 10.0.0.9.
  std::ranges::sort(hosts, [](const ListedHost& a, const ListedHost& b) {
    return strverscmp(a.name.c_str(), b.name.c_str()) < 0;
  });
  RankTable table;
  int ranks = 0;
  for (const auto& [name, devices] : hosts) {
    RankTable::Server& server = table.servers.emplace_back();
    server.id = server.address = name;
    for (int device = 0; device < devices; ++device) server.devices.push_back({device, ranks++});
    if (ranks <= kMaxRanks) continue;
    throw Error("--hosts", fmt::format("it makes more than {} ranks", kMaxRanks),
                "check its ranges");
  }
  return FormatRankTable(table);
}

std::string NodeRanksText(const std::string& topology) {
  std::vector<std::string> names;
  if (FLAGS_hosts.empty()) {
    names = ReadTopologyHosts(topology);
  } else {
    for (const ListedHost& host : HostsFromFlag()) names.push_back(host.name);
  }
  const std::vector<SwitchPath> paths = ReadSwitchPaths(topology, names);
  std::vector<int> given(names.size());
  std::iota(given.begin(), given.end(), 0);
  const std::vector<int> planned = PlanRoute(paths);
  LOG(INFO) << fmt::format(
      "A ring crosses links between switches {} times in this order, and {} in the order given",
      CountCrossings(paths, planned), CountCrossings(paths, given));
  std::string text;
  for (size_t rank = 0; rank < planned.size(); ++rank) {
    text += fmt::format("{} {}\n", names[planned[rank]], rank);
  }
  return text;
}

}  // namespace

void PrintRankTable() {
  if (FLAGS_hosts.empty() && FLAGS_topology.empty()) {
    throw Error("--hosts", "caffe ranktable needs this flag, or --topology",
                "give --hosts=a:8,b:8 for a rank table, or --topology=FILE for node ranks");
  }
  PrintAnswer(FLAGS_topology.empty() ? TableText(HostsFromFlag()) : NodeRanksText(FLAGS_topology));
}

}  // namespace doppio
