#pragma once

#include <cstdint>
#include <string>

// What this process is doing and whether it makes progress. A watchdog thread reports this to the
// other ranks.
namespace doppio {

enum class Phase : uint8_t { kNone, kStartingUp, kTraining, kTesting, kSnapshotting };
enum class Awaited : uint8_t { kNothing, kData, kRanks, kGpu };

struct Progress {
  Phase phase = Phase::kNone;
  Awaited awaited = Awaited::kNothing;
  int iteration = -1;  // It is -1 before the first iteration.
  // Changes whenever any thread makes progress or the process reads from a disk.
  uint64_t advance = 0;
};

// Returns a phrase such as "waiting for data" or "writing a snapshot".
std::string Describe(const Progress& progress);

// Any thread may call these three functions. NoteProgress is cheap enough to call for each record
// and each kernel.
void NoteProgress();
void NoteIteration(int iteration);
Progress CurrentProgress();

// Sets the process's Phase or Awaited while this object lives. Use it on the compute thread.
template <typename State>
class ProgressScope {
 public:
  explicit ProgressScope(State state);
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();

 private:
  State before_;
};
using PhaseScope = ProgressScope<Phase>;
using AwaitScope = ProgressScope<Awaited>;

}  // namespace doppio
