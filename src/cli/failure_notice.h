#pragma once

#include <string>

#include "comm/team.h"

namespace doppio {

// mpirun and srun bring the output of all ranks together, but under other launchers each node has
// a log of its own, for which its first rank speaks.
bool SpeaksInALogApart(const World& world);

// One rank prints why a job failed. This tells the readers of the other logs where to look.
class FailureNotice {
 public:
  // A collective, since none can run after the failure.
  explicit FailureNotice(Team& team);

  // This rank's line, or "" if it has none. `reporter` is negative if it is not known.
  std::string For(int reporter) const;

 private:
  const World& world_;
  std::string hosts_;  // A control::HostList on a node's first rank, and else empty.
};

}  // namespace doppio
