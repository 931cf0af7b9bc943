#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/net.h"
#include "doppio/session.h"

namespace doppio::api {

// Each is the flag of `caffe train` that it names.
struct SolverOptions {
  std::vector<std::string> weights{};  // --weights
  std::string snapshot{};              // --snapshot
  std::string overrides{};             // --set
  std::vector<std::string> stages{};   // --stage
  std::optional<int> level{};          // --level
  std::optional<int> global_batch{};   // --global_batch
  bool reproducible = false;           // --reproducible
  bool resume = false;                 // --resume
};

// Trains as `caffe train` does, on the session's device and over all its ranks. Every method may
// throw Error. After one in mid-run, the nets keep the weights of the last whole step, to be read.
class Solver {
 public:
  // `solver` is the path of a prototxt.
  Solver(const Session& session, const std::string& solver, const SolverOptions& options = {});
  Solver(Solver&& other) noexcept;
  Solver& operator=(Solver&& other) noexcept;
  ~Solver();

  // These nets share their weights, and live as long as the solver.
  Net& train_net();
  Net& test_net(int index = 0);
  int test_net_count() const;

  // Runs that many iterations, with the tests, snapshots and log lines that fall due.
  void Step(int iterations = 1);
  // Steps to max_iter, and closes with the last snapshot and test.
  void Solve();
  // Writes a .caffemodel and a .solverstate under the solver's snapshot_prefix.
  // When any of these three returns on rank 0, its snapshots are on disk.
  void Snapshot();

  // How many iterations are done.
  int iteration() const;
  // That of the last iteration, the mean over all ranks; 0 before the first.
  float loss() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace doppio::api
