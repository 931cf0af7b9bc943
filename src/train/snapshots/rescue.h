#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/fork.h"
#include "train/snapshots/snapshot_writer.h"
#include "train/snapshots/standby.h"

namespace doppio {

// Saves rank 0's last committed step even if a launcher kills the rank. Open MPI leaves a second or
// less, which is shorter than a step or a snapshot, but long enough for a fork. A Standby then
// writes the snapshot if this process does not live to do so. On the CPU a thread starts the
// Standby as soon as the kill alarm is raised. A GPU's weights can be reached only by the thread
// that trains, so there it takes a call of ForkStandby.
class Rescue {
 public:
  // The Rescue acts only while a Watch lives that was made with `wanted`.
  class Watch {
   public:
    Watch(Rescue& rescue, bool wanted);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Rescue& rescue_;
    ProcessMark process_;
  };

  Rescue(const Job& job, SnapshotWriter& snapshots);

  // Whether the watching thread exists, and so needs the calls of Hold and NoteCommitted.
  bool is_watching() const { return watcher_ != nullptr; }
  // Returns a lock. Hold it while the weights or the history change, and until NoteCommitted has
  // been called.
  [[nodiscard]] std::unique_lock<std::mutex> Hold() { return std::unique_lock(mutex_); }
  // Records the state that the weights belong to, or nullopt if they are not to be saved.
  // Requires: the lock of Hold is held.
  void NoteCommitted(std::optional<SolverState> state) { committed_ = std::move(state); }

  // Whether this is a fork that has left the snapshot prefix to its parent.
  bool IsParentsPrefix() const;
  // Whether the alarm has been raised, and only a call of ForkStandby can answer it.
  bool IsDue() const;
  // Starts a Standby with the weights as they are now, in place of any earlier one.
  void ForkStandby(const SolverState& state);

 private:
  Range WholeHistory() const;
  void AwaitAlarm();
  void StartStandby(const SolverState& state, const SpaceReader& read);

  const Job& job_;
  SnapshotWriter& snapshots_;
  bool wanted_ = false;
  bool has_forked_ = false;
  bool on_cpu_;
  std::mutex mutex_;
  std::optional<SolverState> committed_;
  ProcessOwned<Standby> standby_;
  int stop_ = -1;  // An eventfd that ends the thread.
  ProcessOwned<std::thread> watcher_;
};

}  // namespace doppio
