#include "base/progress.h"

#include <sys/resource.h>

#include <atomic>

namespace doppio {
namespace {

template <typename State>
std::atomic<State> current{};
std::atomic<int> current_iteration = -1;
// A flag that is mostly read, since threads that counted would fight over its cache line.
std::atomic<bool> has_advanced = false;
std::atomic<uint64_t> advances = 0;

}  // namespace

std::string Describe(const Progress& progress) {
  if (progress.phase == Phase::kStartingUp) return "starting up";
  if (progress.phase == Phase::kSnapshotting) return "writing a snapshot";
  const std::string test = progress.phase == Phase::kTesting ? " in a test" : "";
  if (progress.awaited == Awaited::kData) return "waiting for data" + test;
  if (progress.awaited == Awaited::kRanks) return "waiting for other ranks" + test;
  if (progress.awaited == Awaited::kGpu) return "waiting for its GPU" + test;
  if (progress.phase != Phase::kNone) return "computing" + test;
  return progress.iteration < 0 ? "starting up" : "between steps";
}

void NoteProgress() {
  if (!has_advanced.load(std::memory_order_relaxed)) has_advanced = true;
}

void NoteIteration(int iteration) { current_iteration = iteration; }

Progress CurrentProgress() {
  if (has_advanced.exchange(false)) ++advances;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {.phase = current<Phase>,
          .awaited = current<Awaited>,
          .iteration = current_iteration,
          .advance = advances + usage.ru_majflt + usage.ru_inblock};
}

template <typename State>
ProgressScope<State>::ProgressScope(State state) : before_(current<State>.exchange(state)) {
  NoteProgress();
}

template <typename State>
ProgressScope<State>::~ProgressScope() {
  NoteProgress();
  current<State> = before_;
}

template class ProgressScope<Phase>;
template class ProgressScope<Awaited>;

}  // namespace doppio
