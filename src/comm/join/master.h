#pragma once

#include <functional>

#include "comm/join/rendezvous.h"
#include "comm/net/socket.h"

namespace doppio {

// Whether the launcher says that all ranks run on this machine, which then needs only loopback.
inline bool IsOneNode(const World& world) { return world.local_size == world.size; }

// Connects to the master and calls `greet`. It looks the name up and tries again while either
// throws SocketError, since a master may start long after its workers. Throws Error at the timeout.
Socket ReachMaster(const Meeting& meeting,
                   const std::function<void(const Socket&, Deadline)>& greet);

// The ip of this end, unless that is a loopback's.
std::string RoutedIp(const Socket& socket);

}  // namespace doppio
