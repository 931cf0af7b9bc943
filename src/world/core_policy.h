#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "world/cores.h"
#include "world/topology.h"

namespace doppio {

// All that the choice of threads and cores depends on.
struct CoreFacts {
  // The cores that this rank may use; at least one. Where its binding is only Open MPI's default,
  // these are the launcher's, which the ranks of this host divide among themselves.
  Cores cores;
  bool default_binding = false;
  bool shared_cores = false;    // All ranks of this host are known to be bound to the same cores.
  int host_cpus = 0;            // How many CPUs the job has on this host; 0: those of `cores`.
  std::optional<double> quota;  // In CPUs, for all ranks of this host together.
  int local_rank = 0;
  int local_size = 1;
  std::optional<int> threads;   // The user's choice, if there is one.
  bool left_to_openmp = false;  // The user has told OpenMP where threads run, or not to bind them.
};

struct CoreDecision {
  CoreShare share;
  Cpus bind_to;             // If it is empty, the rank stays as it is bound.
  bool too_narrow = false;  // The user's binding has fewer CPUs than the rank has threads.
};

CoreDecision DecideCores(const CoreFacts& facts);

struct Pinning {
  // Where each compute thread runs; empty if none is pinned. All but the first have one core. The
  // first has all the rank's, and finds its own free. OpenMP ends and restarts threads whenever a
  // library asks for a smaller team, and they would all inherit the first thread's one core.
  std::vector<Cpus> threads;
  Cpus helpers;  // The CPUs of threads that read data or communicate, if they are bound.
  std::string_view why_not;
};

// Pins only if the threads fill the cores exactly, so that jobs that share a host cannot pile up.
Pinning DecidePinning(const CoreFacts& facts);

}  // namespace doppio
