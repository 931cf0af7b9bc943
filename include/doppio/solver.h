#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/net.h"
#include "doppio/session.h"

namespace doppio::api {

// Options of a Solver. Each means the same as the flag of `caffe train` beside it.
struct SolverOptions {
  std::vector<std::string> weights{};  // --weights
  std::string snapshot{};              // --snapshot
  std::string overrides{};             // --set
  std::vector<std::string> stages{};   // --stage
  std::optional<int> level{};          // --level
  std::optional<int> global_batch{};   // --global_batch
  bool reproducible = false;           // --reproducible
  bool resume = false;                 // --resume
  std::string report_dir{};            // --report_dir

  // This option has no flag. With it, the nets keep the last batch of each Step and each test, for
  // Net::Blobs. That costs a copy of the batch and of the weights.
  bool keep_last_batch = false;
};

// Trains as `caffe train` does, on the session's device and over all its ranks. Every method may
// throw Error. After an Error during a run, the nets keep the weights of the last whole step, which
// can still be read.
class Solver {
 public:
  // Loads the solver from the prototxt at the path `solver`.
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
  // Writes a .caffemodel and a .solverstate under the solver's snapshot_prefix. When Step, Solve or
  // Snapshot returns on rank 0, its snapshots are on disk.
  void Snapshot();

  // Makes Step or Solve return on all ranks after the iteration that is under way; Solve writes a
  // snapshot first. Any thread or signal handler may call it.
  void RequestStop() noexcept;
  // Whether the last Step or Solve was asked to stop.
  bool stopped() const;

  // Returns what the last iteration subtracted from the layer's weights. Requires: keep_last_batch.
  std::vector<Blob> LastUpdate(const std::string& layer) const;

  // How many iterations are done.
  int iteration() const;
  // Returns the last iteration's loss, averaged over all ranks, or 0 before the first iteration.
  float loss() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace doppio::api
