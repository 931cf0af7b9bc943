#pragma once

#include <chrono>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "comm/reduce/shared_file.h"
#include "comm/transport/listener.h"
#include "world/world.h"

namespace doppio {

// Where to find a rank.
struct PeerInfo {
  std::string host;
  Endpoint endpoint;
  SharedFile::Handle shared;  // The host's shared memory, if this rank has made it.

  auto fields() { return std::tie(host, endpoint, shared); }
};
using PeerDirectory = std::map<int, PeerInfo>;

// A peer's rank, and what the connection to it is for.
using Link = std::pair<int, Purpose>;

struct Links {
  std::map<Link, Socket> sockets;
  // Why one is missing, if any is. A failed call tells more than one that never came.
  std::string failed_call;
  std::string missed_call;
};

// Makes the `wanted` connections within `limit`: it calls lower ranks, and `listener` awaits
// higher.
Links MakeLinks(const World& world, const std::vector<Link>& wanted, const PeerDirectory& directory,
                Listener& listener, const std::string& key, std::chrono::milliseconds limit);

}  // namespace doppio
