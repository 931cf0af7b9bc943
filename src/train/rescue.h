#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "train/snapshots.h"
#include "train/standby.h"

namespace doppio {

// Keeps the last committed step of rank 0 through a launcher that kills it. Open MPI leaves a
// second or less, which is shorter than a step or a snapshot, but long enough for a fork. A Standby
// then writes the snapshot if this process does not live to do so.
// On the CPU a thread starts one as soon as the kill alarm is raised. A GPU's weights can be
// reached only by the thread that trains, so there it takes a call of Secure.
class Rescue {
 public:
  // The rescue acts only while one of these lives, and only if that is `wanted`.
  class Watch {
   public:
    Watch(Rescue& rescue, bool wanted);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Rescue& rescue_;
  };

  Rescue(const Job& job, SnapshotWriter& snapshots);

  // Whether the thread exists, and so needs the two calls below.
  bool is_watching() const { return watcher_.joinable(); }
  // Hold this while the weights or the history change, and until NoteCommitted has been called.
  [[nodiscard]] std::unique_lock<std::mutex> Hold() { return std::unique_lock(mutex_); }
  // The state that the weights belong to; none if they are not to be saved. Requires: Hold.
  void NoteCommitted(std::optional<SolverState> state) { committed_ = std::move(state); }

  // Whether the alarm has been raised, and only a call of Secure can answer it.
  bool IsDue() const;
  // Starts a Standby with the weights as they are now, in place of any earlier one.
  void Secure(const SolverState& state);

 private:
  void AwaitAlarm();
  void StartStandby(const SolverState& state, const SpaceReader& read);

  const Job& job_;
  SnapshotWriter& snapshots_;
  bool wanted_ = false;
  bool has_secured_ = false;
  bool on_cpu_;
  std::mutex mutex_;
  std::optional<SolverState> committed_;
  std::unique_ptr<Standby> standby_;
  int stop_ = -1;  // An eventfd that ends the thread.
  std::thread watcher_;
};

}  // namespace doppio
