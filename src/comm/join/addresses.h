#pragma once

#include <string>
#include <vector>

#include "comm/transport/interfaces.h"

namespace doppio {

// What one host has to offer.
struct HostNetwork {
  std::string host;
  std::string identity;               // Equal for hosts that share their interfaces.
  std::vector<Interface> interfaces;  // The likeliest first.
  std::string routed_ip;              // Its address on the way to the master, if known.
  bool insists = false;               // The user has named its first interface.
};

// The address at which the others can reach each host. Throws Error if one has none.
std::vector<Interface> ChooseAddresses(const std::vector<HostNetwork>& hosts);

}  // namespace doppio
