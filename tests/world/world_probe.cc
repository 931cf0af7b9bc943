// Prints what this process makes of its launcher and its cores: world_probe [THREADS]
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>

#include <cstdio>

#include "base/error.h"
#include "base/logging.h"
#include "world/cores.h"
#include "world/topology.h"

int main(int argc, char** argv) {
  doppio::StartLogging(argv[0]);
  try {
    const doppio::World world = doppio::DetectWorld();
    const doppio::CoreShare share =
        doppio::ClaimCores(world, argc > 1 ? doppio::ParseInt(argv[1]) : std::nullopt);
    doppio::RestartForOpenMp(share);
    fmt::print("OpenMP's default is {}; rank {} of {}: threads {}, cpus {}.\n",
               omp_get_max_threads(), world.rank, world.size, share.threads,
               fmt::join(doppio::AllowedCpus(0), ","));
    return 0;
  } catch (const doppio::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
