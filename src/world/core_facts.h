#pragma once

#include "world/core_policy.h"
#include "world/world.h"

namespace doppio {

// Where this rank may run now: OpenMP's places if it has any, else the calling thread's CPUs.
Cpus BoundCpus();

// Asks the kernel, OpenMP and the launcher. It leaves `threads` empty.
CoreFacts GatherCoreFacts(const World& world);

}  // namespace doppio
