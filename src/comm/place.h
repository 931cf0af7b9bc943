#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "world/route.h"

namespace doppio {

// Some ranks in an order, as one of them knows it.
struct Group {
  int size = 1;
  int index = 0;
  // By index, but only the two neighbours and those whose index differs in one bit.
  std::map<int, int> ranks;

  auto fields() { return std::tie(size, index, ranks); }
  int next() const { return ranks.at((index + 1) % size); }
  int previous() const { return ranks.at((index + size - 1) % size); }
};

// A group in a hierarchy. Its first rank goes on to the next level, unless it is the top.
struct Level {
  Group group;
  bool top = false;

  auto fields() { return std::tie(group, top); }
};

// All that a rank knows of its job's layout, which grows only with the logarithm of its size.
// The first rank of a host is its leader.
struct Place {
  Group all;                    // Along the route, from rank 0.
  Group host;                   // In the order of their ranks.
  Group leaders;                // Along the route. Only leaders have this and the next two.
  std::vector<Level> switches;  // The leaders under each switch above this host, upwards.
  // A ring for each prime factor of the number of hosts, rising. The first is of adjacent leaders,
  // and each other one joins adjacent blocks of the one before. They know only their neighbours.
  std::vector<Group> rings;
  int leader = 0;  // Of this host.
  int hosts = 1;
  bool has_clusters = false;  // The hosts have switches, but none in common.
  std::vector<int> peers;     // Whom it exchanges data with, in order. They list it too.

  auto fields() {
    return std::tie(all, host, leaders, switches, rings, leader, hosts, has_clusters, peers);
  }
};

struct Host {
  std::string name;
  std::vector<int> ranks;  // In order.
  SwitchPath switches;
};

// The place of each rank. `hosts` are along the route, and the first has rank 0. With `all_pairs`,
// all leaders are peers.
std::vector<Place> PlanPlaces(const std::vector<Host>& hosts, bool all_pairs);

}  // namespace doppio
