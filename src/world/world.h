#pragma once

#include <string>
#include <string_view>

#include "world/environment.h"

namespace doppio {

enum class Launcher { kNone, kOpenMpi, kSlurmPmix };

// For the log: "Open MPI's mpirun", "srun --mpi=pmix" or "no launcher".
std::string_view LauncherName(Launcher launcher);

// This process's place in its job. Nothing outside this folder reads a launcher's variables.
struct World {
  Launcher launcher = Launcher::kNone;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  std::string host;
};

// Reads the environment; call it before MPI starts. Throws Error if this process is one of
// several that a launcher started which we cannot join.
World DetectWorld();
// The same from given variables, leaving `host` empty.
World DetectWorld(const Environment& environment);

}  // namespace doppio
