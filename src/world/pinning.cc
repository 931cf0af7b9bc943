#include "world/pinning.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <vector>

#include "base/fork.h"
#include "world/core_facts.h"

namespace doppio {
namespace {

// OpenMP keeps a pool of threads for each thread that uses it. This is how the calling thread's
// pool is pinned, and where the calling thread itself was left.
thread_local Pinning own_pinning;
thread_local Cpus own_cpus;

// Whether this process or one that it was forked from has opened a job, and so claimed its cores.
std::atomic<bool> has_claimed_cores = false;
std::atomic<bool> shares_cores_with_parent = false;

bool PinPool(const std::vector<Cpus>& threads) {
  bool refused = false;
#pragma omp parallel num_threads(threads.size()) reduction(|| : refused)
  refused = !BindTo(threads[omp_get_thread_num()]);
  return !refused;
}

// A program that has since bound this thread anew keeps its choice.
bool IsAsPinned() { return !own_cpus.empty() && AllowedCpus(0) == own_cpus; }

// GCC's OpenMP would wait in the child for the threads of the pool. Without one, both processes
// start a new pool when they need it.
void EndPoolBeforeFork() {
  if (!BareForks::AreWanted()) omp_pause_resource(omp_pause_soft, omp_get_initial_device());
}

void PinPoolAfterFork() {
  if (BareForks::AreWanted() || own_pinning.threads.size() < 2) return;
  if (IsAsPinned()) PinPool(own_pinning.threads);
}

// Children may be many, so each may run wherever the parent's helper threads do.
void UnpinChild() {
  if (BareForks::AreWanted()) return;
  shares_cores_with_parent = has_claimed_cores.load();
  if (!own_pinning.helpers.empty() && IsAsPinned()) BindTo(own_pinning.helpers);
  own_pinning = {};
}

[[maybe_unused]] const int kRenewsPools =
    pthread_atfork(EndPoolBeforeFork, PinPoolAfterFork, UnpinChild);

}  // namespace

std::string PinThreads(const World& world, int threads) {
  has_claimed_cores = true;
  if (shares_cores_with_parent) return "Threads are not pinned: a fork shares its parent's cores";
  CoreFacts facts = GatherCoreFacts(world);
  facts.threads = threads;
  const Pinning& pinning = own_pinning = DecidePinning(facts);
  if (!pinning.helpers.empty()) BindNewThreadsTo(pinning.helpers);
  const bool refused = !pinning.threads.empty() && !PinPool(pinning.threads);
  own_cpus = AllowedCpus(0);
  if (pinning.threads.empty()) return fmt::format("Threads are not pinned: {}", pinning.why_not);
  if (refused) return "Threads are not all pinned: the system refused";
  return fmt::format("Threads are pinned to CPU {}", fmt::join(pinning.threads[0], ","));
}

}  // namespace doppio
