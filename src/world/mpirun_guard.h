#pragma once

#include "world/world.h"

namespace doppio {

// After a job has failed, Open MPI's mpirun waits for its daemon on each host, and for a quarter of
// an hour if that host is cut off. If mpirun is this rank's parent, this leaves a process behind
// that ends it, should it outlive the rank by 10 seconds. That process goes when mpirun does.
void EndMpirunIfItLingers(const World& world);

}  // namespace doppio
