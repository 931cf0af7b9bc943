#pragma once

#include <chrono>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "comm/control.h"
#include "comm/transport/listener.h"
#include "world/world.h"

namespace doppio {

// A peer's rank, and what the connection to it is for.
using LinkId = std::pair<int, Purpose>;

struct Links {
  std::map<LinkId, Socket> sockets;
  // Why one is missing, if any is. A failed call tells more than one that never came.
  std::string failed_call;
  std::string missed_call;
};

// Makes the `wanted` connections within `limit`: it calls lower ranks, and `listener` awaits
// higher.
Links MakeLinks(const World& world, const std::vector<LinkId>& wanted,
                const control::PeerDirectory& directory, Listener& listener, const std::string& key,
                std::chrono::milliseconds limit);

}  // namespace doppio
