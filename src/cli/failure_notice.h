#pragma once

#include <string>

#include "comm/team.h"

namespace doppio {

// Whether this rank is the first of a node that has a log of its own. mpirun and srun merge the
// output of all ranks, but other launchers keep each node's apart.
bool HasOwnNodeLog(const World& world);

// One rank prints why a job failed. This tells the readers of the other logs where to look.
class FailureNotice {
 public:
  // The constructor is a collective, since no collective can run after the failure.
  explicit FailureNotice(Team& team);

  // Returns the line for this rank to log, or "" if it has none. `reporter` is the rank that prints
  // the reason, or negative if that is not known.
  std::string For(int reporter) const;

 private:
  const World& world_;
  std::string hosts_;  // A serialized control::HostList on a node's first rank; empty elsewhere.
};

}  // namespace doppio
