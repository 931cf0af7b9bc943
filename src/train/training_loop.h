#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "train/monitor.h"
#include "train/requests.h"
#include "train/snapshots/rescue.h"
#include "train/training_state.h"

namespace doppio {

// Advances a TrainingState on one group of ranks: it assigns the shards, and runs the steps, tests
// and snapshots. All ranks make the same calls; each may throw Error.
class TrainingLoop {
 public:
  // The job and the state must outlive it. With `keeps_blobs`, each net keeps the blobs of its last
  // iteration or test in a call of Step or Solve.
  TrainingLoop(Job& job, TrainingState& state, bool keeps_blobs = false);
  TrainingLoop(const TrainingLoop&) = delete;
  TrainingLoop& operator=(const TrainingLoop&) = delete;
  ~TrainingLoop();

  // The mean loss of the last iteration's shards; 0 before the first iteration.
  float loss() const { return monitor_ ? monitor_->loss() : 0; }
  // The weights before the last iteration's update. Null unless that iteration kept its blobs.
  const DeviceBuffer* weights_before_update() const { return weights_before_update_.get(); }

  // Throws if a program has given some net inputs that it cannot take. It is not a collective.
  void CheckInputs();

  // Runs that many iterations, whatever max_iter is, with the tests and snapshots that fall due.
  // It ends early if the job is asked to stop. If anything fails, rank 0 saves what is committed.
  void Step(int iterations);
  // Steps to max_iter, and closes with the last snapshot, loss and test. If the job is asked to
  // stop, it closes with only a snapshot.
  void Solve();
  // Writes the weights and the state, and the files of HDF5Output layers. When Step, Solve or
  // Snapshot returns on rank 0, all its snapshots are on disk.
  void Snapshot();
  // Whether it is SIGTERM that has asked Step or Solve to stop.
  bool terminated() const { return requests_.stop() && requests_.terminated(); }
  // Returns whether Step or Solve has been asked to stop, and clears the request, so that they can
  // run again.
  bool TakeStop() { return requests_.TakeStop(); }

 private:
  int iteration() const { return state_.iteration(); }
  Stepper& AddStepper(Net& net, const Stepper::Options& options);

  void Begin(int iterations);
  void Advance(int iterations, bool saves_at_end);
  void RunIterations(int iterations);
  void SaveAtEnd();
  void Iterate(bool keeps_blobs);
  bool IsTestDue() const;
  void Test();
  bool RunTest(int test);
  void Close();

  void Mark();
  void MarkSettled();
  // Tells the Rescue of the last marked state. `last_loss` is the loss of a step that the monitor
  // has yet to follow. Requires: the lock of Rescue::Hold is held.
  void OfferToRescue(std::optional<float> last_loss);
  SolverState ForStandby(SolverState state) const;
  SolverState CommittedState();
  SolverState SettledState() const;
  void StartSnapshot(SnapshotKind kind);
  void SaveCommittedWork();
  void SaveBatchFiles();

  Job& job_;
  TrainingState& state_;
  const SolverDefinition& definition_;
  const caffe::SolverParameter& settings_;
  bool keeps_blobs_;
  Rescue rescue_;
  std::deque<Stepper> steppers_;    // One for each net, then any for the closing loss.
  std::optional<Monitor> monitor_;  // Made at the first step, since that starts its clock.
  Requests requests_;
  std::deque<SolverState> marks_;  // The state now, and before each step that may yet fail.
  std::shared_ptr<const DeviceBuffer> weights_before_update_;
};

}  // namespace doppio
