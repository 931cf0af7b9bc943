#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "comm/join/rendezvous.h"
#include "comm/transport/socket.h"

namespace doppio {

// Whether the launcher says that all ranks run on this machine, which then needs only loopback.
inline bool IsOneNode(const World& world) { return world.local_size == world.size; }

// Where the master's port is. Throws SocketError if its name does not resolve.
std::vector<Endpoint> EndpointsOfMaster(const World& world);

// Connects to `who` at one of the endpoints that `locate` gives, and calls `greet`. It tries again
// while either throws SocketError, since a master may start long after its workers. Throws Error at
// the timeout.
Socket ReachMaster(const RendezvousOptions& options, std::string_view who,
                   const std::function<std::vector<Endpoint>()>& locate,
                   const std::function<void(const Socket&, Deadline)>& greet);

// The ip of this end, unless that is a loopback's.
std::string RoutedIp(const Socket& socket);

}  // namespace doppio
