#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "comm/join/rendezvous.h"
#include "comm/reduce/connections.h"
#include "comm/reduce/placement.h"
#include "comm/team.h"

namespace doppio {

// What a rank has once the job has formed.
struct Membership {
  Placement placement;
  TransportInfo transport;
  // A world of one has no rendezvous and no connections.
  std::unique_ptr<Rendezvous> rendezvous;
  Connections connections;
  // Only rank 0 has these two, which are those of its JobLayout.
  std::vector<std::string> description;
  std::exception_ptr fault;
};

// Forms the job, whatever launcher started it. Rank 0 plans for all, so that no other rank's work
// or memory grows faster than the logarithm of their number. Throws Error.
Membership Join(const World& world, const CoreShare& cores, const JoinOptions& options);

}  // namespace doppio
