#include "world/cores.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glog/logging.h>
#include <omp.h>

#include <cstdlib>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "world/core_policy.h"
#include "world/environment.h"
#include "world/open_mpi.h"
#include "world/relaunch.h"
#include "world/topology.h"

namespace doppio {
namespace {

// More than any host has cores. Far more would end the process when OpenMP fails to start them.
constexpr int kMaxThreads = 4096;

int CheckedThreads(std::string_view where, std::string_view text, std::optional<int> threads) {
  if (threads && *threads >= 1 && *threads <= kMaxThreads) return *threads;
  throw Error(where, fmt::format("\"{}\" is not a number of threads", text),
              fmt::format("give a whole number from 1 to {}, or leave it out", kMaxThreads));
}

std::optional<int> ChosenThreads(std::optional<int> requested, const Environment& environment) {
  if (requested) return CheckedThreads("--threads", std::to_string(*requested), requested);
  const std::string_view text = environment.Text("OMP_NUM_THREADS");
  if (text.empty()) return std::nullopt;
  // A list has one count for each level of nesting, and blanks are allowed.
  std::string outermost(text.substr(0, text.find(',')));
  outermost.erase(0, outermost.find_first_not_of(' '));
  outermost.erase(outermost.find_last_not_of(' ') + 1);
  return CheckedThreads("OMP_NUM_THREADS", text, ParseInt(outermost));
}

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
  const OpenMpiSettings settings = OpenMpiSettings::OfThisProcess();
  const int launcher = OpenMpiLauncherPid();
  const Cpus host = AllowedCpus(launcher);
  if (host.empty()) return;
  if (!placed_by_openmp && !settings.ChooseCores() && !HasBindingFlag(launcher)) {
    facts.default_binding = true;
    facts.cores = GroupByCore(host);
  }
  facts.host_cpus = static_cast<int>(host.size());
  facts.shared_cores = settings.ListCpus();
}

}  // namespace

CoreShare ClaimCores(const World& world, std::optional<int> requested) {
  const Environment environment = Environment::OfThisProcess();
  const Cpus places = OpenMpPlaces();
  const Cpus bound = places.empty() ? AllowedCpus(0) : places;
  CoreFacts facts{.cores = GroupByCore(bound),
                  .quota = CpuQuota(),
                  .local_rank = world.local_rank,
                  .local_size = world.local_size,
                  .threads = ChosenThreads(requested, environment)};
  if (world.launcher == Launcher::kOpenMpi) AddOpenMpiFacts(!places.empty(), facts);
  if (world.launcher == Launcher::kSlurmPmix) {
    facts.host_cpus = ParseInt(environment.Text("SLURM_CPUS_ON_NODE")).value_or(0);
  }

  CoreDecision decision = DecideCores(facts);
  const bool outgrown = std::cmp_greater(decision.share.threads, bound.size());
  const bool stuck = !decision.bind_to.empty() && !BindTo(decision.bind_to);
  if (decision.too_narrow || (stuck && outgrown)) {
    LOG(WARNING) << fmt::format(
        "Rank {0} on {1} has {2} threads but is bound to CPU {3}; use fewer threads, or give it "
        "more cores (mpirun --map-by slot:PE={2} or --bind-to none; srun --cpus-per-task={2})",
        world.rank, world.host, decision.share.threads, fmt::join(bound, ","));
  }
  decision.share.widened = outgrown && AllowedCpus(0).size() > bound.size();
  return decision.share;
}

void RestartForOpenMp(const CoreShare& share) {
  const bool must_sleep =
      share.oversubscribed && share.threads > 1 && std::getenv("OMP_WAIT_POLICY") == nullptr;
  if (must_sleep) setenv("OMP_WAIT_POLICY", "passive", /*overwrite=*/1);
  if (share.widened || must_sleep) ExecuteSelf({});
}

}  // namespace doppio
