#include "world/core_facts.h"

#include <omp.h>

#include <set>

#include "world/environment.h"
#include "world/mpirun_binding.h"

namespace doppio {
namespace {

// With OMP_PROC_BIND or OMP_PLACES, OpenMP has fixed where its threads will run before main, and
// has bound the main thread to the first of these places.
Cpus OpenMpPlaces() {
  std::set<int> cpus;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    Cpus of_place(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, of_place.data());
    cpus.insert(of_place.begin(), of_place.end());
  }
  return {cpus.begin(), cpus.end()};
}

// Open MPI binds ranks without regard to its own mask, so a taskset shows only on the launcher.
void AddOpenMpiFacts(bool placed_by_openmp, CoreFacts& facts) {
  const MpirunBinding binding = KnownBinding();
  const Cpus host = AllowedCpus(LauncherPid("OMPI_COMM_WORLD_RANK"));
  if (host.empty()) return;
  if (!placed_by_openmp && binding == MpirunBinding::kDefault) {
    facts.default_binding = true;
    facts.cores = GroupByCore(host);
  }
  facts.host_cpus = static_cast<int>(host.size());
  facts.shared_cores = binding == MpirunBinding::kSharedList;
}

// Hydra and torchrun bind only on request, but Intel's Hydra by default. A rank that has fewer CPUs
// than its launcher then has them to itself.
int CpusOfLauncher(std::string_view variable) {
  return static_cast<int>(AllowedCpus(LauncherPid(variable)).size());
}

}  // namespace

Cpus BoundCpus() {
  const Cpus places = OpenMpPlaces();
  return places.empty() ? AllowedCpus(0) : places;
}

CoreFacts GatherCoreFacts(const World& world) {
  const Environment environment = Environment::OfThisProcess();
  const bool placed_by_openmp = omp_get_num_places() > 0;
  CoreFacts facts{.cores = GroupByCore(BoundCpus()),
                  .quota = CpuQuota(),
                  .local_rank = world.host_rank,
                  .local_size = world.host_size,
                  .left_to_openmp = placed_by_openmp || !environment.Text("OMP_PROC_BIND").empty()};
  if (world.launcher == Launcher::kOpenMpi) AddOpenMpiFacts(placed_by_openmp, facts);
  if (world.launcher == Launcher::kHydra) facts.host_cpus = CpusOfLauncher("PMI_FD");
  if (world.launcher == Launcher::kTorchrun)
    facts.host_cpus = CpusOfLauncher("TORCHELASTIC_RUN_ID");
  if (world.launcher == Launcher::kSlurmPmix || world.launcher == Launcher::kSlurmPmi2 ||
      world.launcher == Launcher::kSlurm) {
    facts.host_cpus = ParseInt(environment.Text("SLURM_CPUS_ON_NODE")).value_or(0);
  }
  return facts;
}

}  // namespace doppio
