#pragma once

#include "world/world.h"

namespace doppio {

// After a job has failed, the mpirun of Open MPI or Hydra waits for its daemon on each host, even
// on one that is cut off. If mpirun started this rank on its own host, this leaves a process behind
// that ends it, should it outlive the rank by 10 seconds. That process goes when mpirun does.
void EndMpirunIfItLingers(const World& world);

// Opens the terminal to which Open MPI's mpirun copies this rank's stderr, unchanged and at once.
// Returns -1 if there is none, or if that mpirun is not this rank's parent.
int OpenTerminalOfMpirun();

}  // namespace doppio
