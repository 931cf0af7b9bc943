#pragma once

#include <string>
#include <vector>

namespace doppio {

// One address of a network interface.
struct Interface {
  std::string name;
  std::string ip;
  std::string subnet;  // Equal for the addresses of one subnet.
};

// Lists the addresses of this host's interfaces that are up, apart from link-local ones. Those of
// IPv4 come first, and among them those with the default route.
std::vector<Interface> ListInterfaces();

// Returns a text that is equal for all processes that share their interfaces, and so their
// loopback.
std::string NetworkIdentity();

}  // namespace doppio
