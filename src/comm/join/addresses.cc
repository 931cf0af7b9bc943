#include "comm/join/addresses.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/error.h"
#include "comm/transport/socket.h"

namespace doppio {
namespace {

// How likely each address is to reach the other hosts.
class Survey {
 public:
  explicit Survey(const std::vector<HostNetwork>& hosts) {
    for (const HostNetwork& host : hosts) {
      for (const Interface& interface : host.interfaces) {
        holders_[interface.ip].insert(host.identity);
        members_[interface.subnet].insert(host.identity);
        if (interface.ip == host.routed_ip) routed_subnets_.insert(interface.subnet);
      }
    }
  }

  // An address that several hosts have, as a container bridge's, leads to none of the others.
  bool IsUsable(const Interface& interface) const {
    return !Endpoint{interface.ip}.is_loopback() && holders_.at(interface.ip).size() == 1;
  }

  auto Score(const HostNetwork& host, const Interface& interface) const {
    return std::tuple(interface.ip == host.routed_ip, IsUsable(interface),
                      routed_subnets_.contains(interface.subnet),
                      members_.at(interface.subnet).size());
  }

 private:
  std::map<std::string, std::set<std::string>> holders_;  // By ip.
  std::map<std::string, std::set<std::string>> members_;  // By subnet.
  std::set<std::string> routed_subnets_;
};

}  // namespace

std::vector<Interface> ChooseAddresses(const std::vector<HostNetwork>& hosts) {
  const Survey survey(hosts);
  const bool one_network = std::ranges::all_of(
      hosts, [&](const HostNetwork& host) { return host.identity == hosts[0].identity; });
  std::vector<Interface> chosen;
  for (const HostNetwork& host : hosts) {
    const auto best = std::ranges::max_element(
        host.interfaces, {}, [&](const Interface& one) { return survey.Score(host, one); });
    if (host.insists) {
      chosen.push_back(host.interfaces[0]);
    } else if (one_network) {
      chosen.push_back({.name = "lo", .ip = "127.0.0.1"});
    } else if (best != host.interfaces.end() && survey.IsUsable(*best)) {
      chosen.push_back(*best);
    } else {
      throw Error("", fmt::format("{} has no address that the other hosts could reach", host.host),
                  "give each host an address of its own, or name the network with --interface");
    }
  }
  return chosen;
}

}  // namespace doppio
