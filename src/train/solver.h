#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "train/batch_files.h"
#include "train/caller_inputs.h"
#include "train/commands.h"
#include "train/monitor.h"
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
  void Step(int iterations);
  // Steps to max_iter, and closes with the last snapshot, loss and test.
  void Solve();
  // Writes the weights and the state, and the files of HDF5Output layers.
  void Snapshot();

 private:
  void BuildNets(const NetChoice& choice);
  std::vector<std::string> StartingWeights(const TrainRequest& request) const;
  void CompileNets();
  Stepper& AddStepper(size_t net, const Stepper::Options& options);
  void Iterate();
  bool IsTestDue() const;
  void Test();

  Job& job_;
  const SolverDefinition& definition_;
  const caffe::SolverParameter& settings_;
  SolverSpec spec_;
  int64_t shards_ = 0;  // In a step, over all ranks.
  SnapshotWriter snapshots_;
  Feeder feeder_;
  BatchFiles batch_files_;
  std::list<Net> owned_nets_;
  std::vector<Net*> nets_;
  std::deque<CallerInputs> caller_inputs_;  // One for each net, or none.
  std::deque<Stepper> steppers_;            // One for each net, then any for the closing loss.
  SolverPosition position_;
  std::optional<Monitor> monitor_;  // From the first step on, which starts its clock.
};

}  // namespace doppio
