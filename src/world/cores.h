#pragma once

#include <optional>

#include "world/world.h"

namespace doppio {

struct CoreShare {
  int threads = 1;              // How many threads run this rank's kernels.
  bool oversubscribed = false;  // The ranks of this host have more threads than it has cores.
  bool widened = false;         // The process started on fewer CPUs than `threads`, and has more.
  bool spare = false;           // Some core that this rank may use has no compute thread.
};

// Settles how many threads this rank computes with (`requested`, else OMP_NUM_THREADS, else its
// fair share of the cores), and widens a binding that is too narrow for them. Call it before any
// thread is started. Throws Error.
CoreShare ClaimCores(const World& world, std::optional<int> requested);

// GNU OpenMP settles before main whether idle threads spin or sleep, from the CPUs that it sees
// then. That is wrong if `share` is widened (they should spin) or oversubscribed (they should
// sleep). Then this starts the program afresh in the same process, and returns only if it cannot.
// For a main to call straight after ClaimCores, before it has any other effect.
void RestartForOpenMp(const CoreShare& share);

}  // namespace doppio
