#include "comm/join/job_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "comm/join/addresses.h"
#include "world/wording.h"

namespace doppio {
namespace {

// Fewer hosts can form only one ring, so there is no route to choose.
constexpr int kFewestHostsForRoute = 3;
constexpr size_t kMostHostsDescribed = 16;

// Returns the hosts in the order of their first ranks.
std::vector<Host> GroupByHost(const std::vector<RankInfo>& infos) {
  std::vector<Host> hosts;
  std::map<std::pair<std::string, std::string>, size_t> indices;
  for (int rank = 0; rank < std::ssize(infos); ++rank) {
    const RankInfo& info = infos[rank];
    const auto [entry, is_new] = indices.try_emplace({info.host, info.network}, hosts.size());
    if (is_new) hosts.push_back({.name = info.host, .ranks = {}, .switches = info.switches});
    hosts[entry->second].ranks.push_back(rank);
  }
  return hosts;
}

Error NoSuchInterface(const RankInfo& info) {
  std::set<std::string> names;
  for (const Interface& interface : info.interfaces) names.insert(interface.name);
  return {"--interface",
          fmt::format("{} has no interface \"{}\" that is up and has an address", info.host,
                      info.wanted_interface),
          fmt::format("choose one of {}, or leave the flag out", fmt::join(names, ", "))};
}

std::vector<Interface> AddressesOf(const std::vector<Host>& hosts,
                                   const std::vector<RankInfo>& infos, std::exception_ptr& fault) {
  std::vector<HostNetwork> networks;
  for (const Host& host : hosts) {
    const RankInfo& info = infos[host.ranks[0]];
    HostNetwork& network = networks.emplace_back(info.host, info.network, info.interfaces);
    for (const int rank : host.ranks) {
      if (network.routed_ip.empty()) network.routed_ip = infos[rank].routed_ip;
    }
    if (info.wanted_interface.empty()) continue;
    const auto wanted = std::ranges::find(info.interfaces, info.wanted_interface, &Interface::name);
    network.insists = wanted != info.interfaces.end();
    if (network.insists) {
      network.interfaces = {*wanted};
    } else if (!fault) {
      fault = std::make_exception_ptr(NoSuchInterface(info));
    }
  }
  return ChooseAddresses(networks);
}

// Puts the hosts along the route, and returns a line about it if there is anything to say.
std::string Route(std::vector<Host>& hosts, const std::string& topology) {
  std::vector<std::string> names;
  std::vector<SwitchPath> paths;
  for (Host& host : hosts) {
    names.push_back(host.name);
    paths.push_back(std::exchange(host.switches, {}));
  }
  const bool is_small = std::ssize(hosts) < kFewestHostsForRoute;
  if (is_small) names.clear();  // The file is still checked.
  if (!topology.empty()) {
    paths = ReadSwitchPaths(topology, names);
  } else if (std::ranges::all_of(paths, &SwitchPath::empty)) {
    return "";
  }
  if (is_small)
    return fmt::format("Route planning is skipped under {} hosts", kFewestHostsForRoute);

  std::vector<int> before(hosts.size());
  std::iota(before.begin(), before.end(), 0);
  const std::vector<int> route = PlanRoute(paths);
  std::vector<Host> routed;
  for (const int index : route) {
    routed.push_back(std::move(hosts[index]));
    routed.back().switches = paths[index];
  }
  hosts = std::move(routed);
  return fmt::format("Route: {} uplink crossings before planning, {} after",
                     CountCrossings(paths, before), CountCrossings(paths, route));
}

std::vector<std::string> Describe(const std::vector<Host>& hosts,
                                  const std::vector<Interface>& addresses) {
  std::vector<std::string> lines;
  for (size_t index = 0; index < std::min(hosts.size(), kMostHostsDescribed); ++index) {
    lines.push_back(fmt::format("Host {} ({} {}): {}", hosts[index].name, addresses[index].name,
                                addresses[index].ip, ListRanks(hosts[index].ranks)));
  }
  if (hosts.size() > lines.size()) {
    lines.push_back(fmt::format("and {} more hosts", hosts.size() - lines.size()));
  }
  return lines;
}

}  // namespace

JobLayout PlanLayout(const std::vector<RankInfo>& infos, const JoinOptions& options) {
  JobLayout layout;
  std::vector<Host> hosts = GroupByHost(infos);
  const std::vector<Interface> addresses = AddressesOf(hosts, infos, layout.fault);
  layout.addresses.resize(infos.size());
  for (size_t index = 0; index < hosts.size(); ++index) {
    for (const int rank : hosts[index].ranks) layout.addresses[rank] = addresses[index];
  }
  layout.description = Describe(hosts, addresses);
  try {
    const std::string line = Route(hosts, options.topology);
    if (!line.empty()) layout.description.push_back(line);
  } catch (const Error&) {
    layout.fault = std::current_exception();
  }
  layout.placements = PlanPlacements(hosts, options.all_pairs);
  return layout;
}

}  // namespace doppio
