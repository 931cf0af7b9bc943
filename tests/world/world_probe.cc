// Prints what this process makes of its launcher and its cores: world_probe [THREADS]
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>

#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/logging.h"
#include "world/cores.h"
#include "world/pinning.h"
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

    doppio::PinThreads(world, share.threads);
    doppio::Cpus last;
    doppio::Cpus helper;
#pragma omp parallel num_threads(2) if (share.threads > 1)
    if (omp_get_thread_num() == omp_get_num_threads() - 1) last = doppio::AllowedCpus(0);
    std::thread([&] { helper = doppio::AllowedCpus(0); }).join();
    fmt::print("Last thread on {}, helper on {}.\n", fmt::join(last, ","), fmt::join(helper, ","));
    return 0;
  } catch (const doppio::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
