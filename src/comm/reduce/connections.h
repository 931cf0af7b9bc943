#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "comm/liveness/heartbeat_monitor.h"
#include "comm/reduce/shared_file.h"
#include "comm/transport/communicator.h"

namespace doppio {

// Everything that ties a rank to the others of its job.
struct Connections {
  std::shared_ptr<Communicator> communicator;
  std::vector<HeartbeatMonitor::Neighbour> neighbours;
  // Null unless this host has several ranks, and all of them have opened the file.
  std::shared_ptr<SharedFile> shared;
  // Tells the launcher that this rank ends as agreed with the others, so that it kills none.
  std::function<void()> notify_launcher;
};

}  // namespace doppio
