#pragma once

#include <string>
#include <vector>

namespace doppio {

// The switches above a host, from the top one down to its own. Empty if they are not known.
using SwitchPath = std::vector<std::string>;

// The hosts' indices in the order of a ring that leaves and enters the hosts under any switch only
// once. Host 0 stays first, and hosts keep their order where the switches allow it.
std::vector<int> PlanRoute(const std::vector<SwitchPath>& hosts);

// How often a ring through the hosts in `order` crosses a link between two switches. Paths
// that share no switch are taken to meet in one more above them all.
int CountCrossings(const std::vector<SwitchPath>& hosts, const std::vector<int>& order);

// The path of each of `hosts`, from a file in the form of Slurm's topology.conf. Throws Error if
// the file is faulty or lacks a host. A host matches by its full name, else by its short one.
std::vector<SwitchPath> ReadSwitchPaths(const std::string& file,
                                        const std::vector<std::string>& hosts);

// All the hosts of such a file, in its order. Throws Error.
std::vector<std::string> ReadTopologyHosts(const std::string& file);

}  // namespace doppio
