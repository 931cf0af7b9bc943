#pragma once

#include <cstdint>
#include <string>

// What this process is doing and whether it gets on, for a watching thread to tell the other ranks.
namespace doppio {

enum class Phase : uint8_t { kNone, kStartingUp, kTraining, kTesting, kSnapshotting };
enum class Awaited : uint8_t { kNothing, kData, kRanks, kGpu };

struct Progress {
  Phase phase = Phase::kNone;
  Awaited awaited = Awaited::kNothing;
  int iteration = -1;    // Until the first.
  uint64_t advance = 0;  // Changes whenever any thread gets on, or a disk delivers.
};

// Such as "waiting for data" or "writing a snapshot".
std::string Describe(const Progress& progress);

// Any thread may call these three. The first is cheap enough for each record and each kernel.
void NoteProgress();
void NoteIteration(int iteration);
Progress CurrentProgress();

// For the thread that computes: it is in that state while this lives.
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
