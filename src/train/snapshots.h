#pragma once

#include <future>

#include "format/snapshot_series.h"
#include "format/solver_definition.h"
#include "plan/update_plan.h"
#include "train/net.h"

namespace doppio {

// Those under its snapshot_prefix.
SnapshotSeries SnapshotsOf(const SolverDefinition& definition);
// False if the solver turns all of them off.
bool WantsSnapshots(const caffe::SolverParameter& solver);

// Writes snapshots in the background, one at a time, on rank 0; elsewhere it does nothing. It runs
// no collective. Each method throws Error if the last write has failed, once.
class SnapshotWriter {
 public:
  // Throws Error, before any work is done, if the solver's snapshots could not be written.
  SnapshotWriter(const Job& job, const SolverDefinition& definition);
  SnapshotWriter(const SnapshotWriter&) = delete;
  SnapshotWriter& operator=(const SnapshotWriter&) = delete;
  // Waits, and only logs a failure.
  ~SnapshotWriter();

  // Waits for the last write, copies the weights and the history, and starts to write them with
  // the rest of `state`. Throws Error if a weight is not finite.
  void Start(SolverState state, const SolverSpec& solver, const Net& train_net);
  // Never waits.
  void Check();
  void Wait();

 private:
  const Job& job_;
  SnapshotSeries series_;
  int keep_;
  std::future<void> write_;
};

}  // namespace doppio
