#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "runtime/batch_files.h"
#include "runtime/caller_inputs.h"
#include "train/carried_state.h"
#include "train/commands.h"
#include "train/monitor.h"
#include "train/requests.h"
#include "train/rescue.h"
#include "train/resumption.h"
#include "train/snapshots.h"

namespace doppio {

// Trains the nets of a solver file. All ranks make the same calls; each may throw Error.
class Solver {
 public:
  // Who fills the Input and MemoryData layers.
  enum class Feeder { kNobody, kCaller };

  // Checks the settings, builds the nets, and gives them their first or their resumed state.
  // The job and the definition must outlive the solver.
  Solver(Job& job, const SolverDefinition& definition, const TrainRequest& request,
         Feeder feeder = Feeder::kNobody);
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;

  // How many iterations are done.
  int iteration() const { return position_.iteration; }
  // The train net, then the test nets.
  const std::vector<Net*>& nets() const { return nets_; }
  // Requires: the caller is the feeder.
  CallerInputs& inputs(size_t net) { return caller_inputs_[net]; }
  BatchFiles& batch_files() { return batch_files_; }
  // The mean over the last iteration's shards; 0 before the first.
  float loss() const { return monitor_ ? monitor_->loss() : 0; }

  // Runs that many iterations, whatever max_iter is, with the tests and snapshots that fall due.
  // It ends early if the job is asked to stop. If anything fails, rank 0 saves what is committed.
  void Step(int iterations);
  // Steps to max_iter, and closes with the last snapshot, loss and test. If the job is asked to
  // stop, it closes with only a snapshot.
  void Solve();
  // Writes the weights and the state, and the files of HDF5Output layers.
  // When any of these three returns on rank 0, all its snapshots are on disk.
  void Snapshot();
  // Whether it is SIGTERM that has asked Step or Solve to stop.
  bool terminated() const { return requests_.stop() && requests_.terminated(); }
  // Whether Step or Solve has been asked to stop. Afterwards they run again.
  bool TakeStop() { return requests_.TakeStop(); }

 private:
  void BuildNets(const NetChoice& choice);
  std::vector<std::string> StartingWeights(const TrainRequest& request) const;
  void CompileNets();
  Stepper& AddStepper(size_t net, const Stepper::Options& options);
  SnapshotContent Content() const { return {job_, *nets_[0], spec_}; }
  void Begin(int iterations);
  void BeginSaving(int iterations);
  void Advance(int iterations, bool saves_at_end);
  void RunIterations(int iterations);
  void SaveAtEnd();
  void Iterate();
  bool IsTestDue() const;
  void Test();
  bool RunTest(int test);
  bool ChangesWeights(size_t net) const { return !steppers_[net].plan().buckets.empty(); }
  void Close();
  // Without the history.
  SolverState State() const;
  void Mark();
  void MarkSettled();
  // Requires: the rescue is held. `last_loss` is that of a step which the monitor has yet to
  // follow.
  void OfferToRescue(std::optional<float> last_loss);
  SolverState ForStandby(SolverState state) const;
  SolverState CommittedState();
  SolverState SettledState() const;
  void StartSnapshot(SnapshotKind kind);
  void SaveCommittedWork();
  void SaveBatchFiles();

  Job& job_;
  const SolverDefinition& definition_;
  const caffe::SolverParameter& settings_;
  SolverSpec spec_;
  int64_t shards_ = 0;  // In a step, over all ranks.
  proto::Run run_;      // On rank 0.
  SnapshotWriter snapshots_;
  Rescue rescue_;
  Feeder feeder_;
  BatchFiles batch_files_;
  CarriedState carried_;
  std::list<Net> owned_nets_;
  std::vector<Net*> nets_;
  std::deque<CallerInputs> caller_inputs_;  // One for each net, or none.
  std::deque<Stepper> steppers_;            // One for each net, then any for the closing loss.
  SolverPosition position_;
  RunReport report_;
  std::optional<Monitor> monitor_;     // From the first step on, which starts its clock.
  std::vector<float> resumed_losses_;  // For the monitor.
  Requests requests_;
  int safe_iteration_ = 0;              // Of the last snapshot of any kind, or of the start.
  std::optional<int> saved_iteration_;  // Of the last snapshot that is kept under the prefix.
  std::deque<SolverState> marks_;       // The state now, and before each step that may yet fail.
};

}  // namespace doppio
