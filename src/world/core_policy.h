#pragma once

#include <optional>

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
  std::optional<int> threads;  // If the user chose.
};

struct CoreDecision {
  CoreShare share;
  Cpus bind_to;             // Empty: stay as bound.
  bool too_narrow = false;  // The user's binding has fewer CPUs than the rank has threads.
};

CoreDecision DecideCores(const CoreFacts& facts);

}  // namespace doppio
