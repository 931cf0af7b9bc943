#pragma once

#include <string>
#include <vector>

#include "format/solver_definition.h"
#include "format/solver_state.h"
#include "plan/update_plan.h"
#include "train/net.h"

namespace doppio {

// Where a run stands, beside its weights, its history and its data positions.
struct SolverPosition {
  int iteration = 0;
  int current_step = 0;  // Of the rate's schedule.
};

// A solver state to go on from. Only rank 0 reads it; all ranks call each method.
class Resumption {
 public:
  // Throws Error.
  Resumption(const Job& job, const std::string& path);

  // These two have a value on rank 0 only. The weights are looked for beside the state first: if
  // the two were moved, a later run may have written other weights where the state says.
  std::optional<uint64_t> seed() const { return state_.random_seed; }
  const std::string& weights_path() const { return state_.learned_net; }

  // Gives every rank the history and the nets' data positions; `nets` starts with the train net.
  // Throws Error if the state does not suit the solver.
  SolverPosition Restore(Job& job, const SolverSpec& solver, const std::vector<Net*>& nets) const;

 private:
  void CopyHistory(const Job& job, const SolverSpec& solver, std::span<float> history) const;

  std::string path_;
  SolverState state_;
};

// Writes snapshots, on rank 0; elsewhere it does nothing.
class SnapshotWriter {
 public:
  // Throws Error, before any work is done, if the solver's snapshots could not be written.
  SnapshotWriter(const Job& job, const SolverDefinition& definition);

  // Throws Error.
  void Write(const SolverPosition& position, const SolverSpec& solver,
             const std::vector<Net*>& nets) const;

 private:
  const Job& job_;
  std::string prefix_;
  bool hdf5_;
};

}  // namespace doppio
