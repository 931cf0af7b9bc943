#pragma once

#include <chrono>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "comm/net/doorman.h"
#include "comm/reduce/shared_file.h"
#include "world/world.h"

namespace doppio {

// Where to find a rank.
struct Listing {
  std::string host;
  Endpoint endpoint;
  SharedFile::Handle shared;  // Of a host's leader, if it has made one.

  auto fields() { return std::tie(host, endpoint, shared); }
};
using Directory = std::map<int, Listing>;

// A peer's rank, and what the connection to it is for.
using Link = std::pair<int, Purpose>;

struct Links {
  std::map<Link, Socket> sockets;
  // Why one is missing, if any is. A failed call tells more than one that never came.
  std::string failed_call;
  std::string missed_call;
};

// Makes the `wanted` connections within `limit`: it calls lower ranks, and `doorman` awaits higher.
Links MakeLinks(const World& world, const std::vector<Link>& wanted, const Directory& directory,
                Doorman& doorman, const std::string& key, std::chrono::milliseconds limit);

}  // namespace doppio
