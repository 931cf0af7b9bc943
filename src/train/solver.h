#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "train/commands.h"
#include "train/monitor.h"
#include "train/snapshots.h"

namespace doppio {

// Trains the nets of a solver file. All ranks make the same calls; each may throw Error.
class Solver {
 public:
  // Checks the settings, builds the nets, and gives them their first or their resumed state.
  // The job and the definition must outlive the solver.
  Solver(Job& job, const SolverDefinition& definition, const TrainRequest& request);
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;

  // How many iterations are done.
  int iteration() const { return position_.iteration; }
  // The train net, then the test nets.
  const std::vector<Net*>& nets() const { return nets_; }

  // Runs that many iterations, whatever max_iter is, with the tests and snapshots that fall due.
  void Step(int iterations);
  // Steps to max_iter, and closes with the last snapshot, loss and test.
  void Solve();
  void Snapshot();

 private:
  void BuildNets(const NetChoice& choice);
  std::vector<std::string> StartingWeights(const TrainRequest& request) const;
  void CompileNets();
  void LogBatch() const;
  void Iterate();
  bool IsTestDue() const;
  void Test();

  Job& job_;
  const SolverDefinition& definition_;
  const caffe::SolverParameter& settings_;
  SolverSpec spec_;
  int64_t shards_;
  SnapshotWriter snapshots_;
  std::list<Net> owned_nets_;
  std::vector<Net*> nets_;
  std::deque<Stepper> steppers_;  // One for each net.
  SolverPosition position_;
  std::optional<Monitor> monitor_;  // From the first step on, which starts its clock.
};

}  // namespace doppio
