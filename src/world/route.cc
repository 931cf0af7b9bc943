#include "world/route.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace doppio {

// A walk of the tree, in which each switch takes the place of the first host below it.
std::vector<int> PlanRoute(const std::vector<SwitchPath>& hosts) {
  // A switch is known by the places of those above it and by its name, since names may repeat.
  std::map<std::pair<std::vector<int>, std::string>, int> first_hosts;
  std::vector<std::vector<int>> places(hosts.size());
  for (int host = 0; host < std::ssize(hosts); ++host) {
    std::vector<int>& place = places[host];
    for (const std::string& name : hosts[host]) {
      place.push_back(first_hosts.try_emplace({place, name}, host).first->second);
    }
    place.push_back(host);
  }
  std::vector<int> order(hosts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int a, int b) { return places[a] < places[b]; });
  return order;
}

int CountCrossings(const std::vector<SwitchPath>& hosts, const std::vector<int>& order) {
  int crossings = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    const SwitchPath& from = hosts[order[i]];
    const SwitchPath& to = hosts[order[(i + 1) % order.size()]];
    const auto [up, down] = std::ranges::mismatch(from, to);
    crossings += static_cast<int>((from.end() - up) + (to.end() - down));
  }
  return crossings;
}

}  // namespace doppio
