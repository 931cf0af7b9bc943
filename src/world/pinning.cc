#include "world/pinning.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>

#include "world/core_facts.h"

namespace doppio {

std::string PinThreads(const World& world, int threads) {
  CoreFacts facts = GatherCoreFacts(world);
  facts.threads = threads;
  const Pinning pinning = DecidePinning(facts);
  if (!pinning.helpers.empty()) BindNewThreadsTo(pinning.helpers);
  if (pinning.threads.empty()) return fmt::format("Threads are not pinned: {}", pinning.why_not);

  bool refused = false;
#pragma omp parallel num_threads(threads) reduction(|| : refused)
  refused = !BindTo(pinning.threads[omp_get_thread_num()]);
  if (refused) return "Threads are not all pinned: the system refused";
  return fmt::format("Threads are pinned to CPU {}", fmt::join(pinning.threads[0], ","));
}

}  // namespace doppio
