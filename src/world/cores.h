#pragma once

#include <optional>

#include "world/world.h"

namespace doppio {

struct CoreShare {
  int threads = 1;              // For this rank's kernels.
  bool oversubscribed = false;  // The ranks of this host have more threads than it has cores.
};

// Settles how many threads this rank computes with (`requested`, else OMP_NUM_THREADS, else its
// fair share of the cores), and widens a binding that is too narrow for them. Call it before any
// thread is started. Throws Error.
CoreShare ClaimCores(const World& world, std::optional<int> requested);

}  // namespace doppio
