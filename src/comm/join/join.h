#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "comm/join/rendezvous.h"
#include "comm/lifeline.h"
#include "comm/place.h"
#include "comm/reduce/shared_file.h"
#include "comm/team.h"

namespace doppio {

// All that ties a rank to the others.
struct Connections {
  std::unique_ptr<Rendezvous> rendezvous;
  std::shared_ptr<Communicator> communicator;
  std::vector<Lifeline::Neighbour> neighbours;
  std::shared_ptr<SharedFile> shared;  // Null unless all of this host's several ranks have it.
};

struct Membership {
  Place place;
  Attachment attachment;
  Connections connections;  // None in a world of one.
  // These two are rank 0's alone; see Layout.
  std::vector<std::string> description;
  std::exception_ptr fault;
};

// Forms the job, whatever launcher started it. Rank 0 plans for all, so that no other rank's work
// or memory grows faster than the logarithm of their number. Throws Error.
Membership Join(const World& world, const CoreShare& cores, const JoinOptions& options);

}  // namespace doppio
