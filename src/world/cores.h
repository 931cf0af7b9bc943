#pragma once

#include <optional>

#include "world/world.h"

namespace doppio {

struct CoreShare {
  int threads = 1;              // For this rank's kernels.
  bool oversubscribed = false;  // The ranks of this host have more threads than it has cores.
  bool widened = false;         // The process started on fewer CPUs than `threads`, and has more.
};

// Settles how many threads this rank computes with (`requested`, else OMP_NUM_THREADS, else its
// fair share of the cores), and widens a binding that is too narrow for them. Call it before any
// thread is started. Throws Error.
CoreShare ClaimCores(const World& world, std::optional<int> requested);

// GNU OpenMP counts its CPUs before main. If they were too few for its threads, it puts these to
// sleep after every parallel region, whatever they are bound to later. So if `share` is widened,
// this starts the program afresh in the same process, and returns only if it cannot. For a main
// to call straight after ClaimCores, before it has any other effect.
void RestartIfWidened(const CoreShare& share);

}  // namespace doppio
