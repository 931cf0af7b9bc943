#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/solver_definition.h"
#include "format/solver_state.h"
#include "plan/update_plan.h"
#include "train/commands.h"
#include "train/net.h"

namespace doppio {

// Where a run stands, beside its weights, its history and its data positions.
struct SolverPosition {
  int iteration = 0;
  int current_step = 0;  // Of the rate's schedule.
  int tests_done = 0;    // The test nets that have had their turn at this iteration.
};

// A snapshot to go on from. Only rank 0 reads it; all ranks call each method.
class Resumption {
 public:
  // With `resume`, the newest whole one under the solver's prefix; failing that, the one that the
  // request names, if any. Throws Error.
  static std::optional<Resumption> For(const Job& job, const SolverDefinition& definition,
                                       const TrainRequest& request);

  // Whether it was found under the prefix.
  bool is_own() const { return is_own_; }
  // Empty but on rank 0. Its learned_net is where the weights were found.
  const SolverState& state() const { return state_; }

  // Gives every rank the history and the nets' data positions; `nets` starts with the train net.
  // Throws Error if the state does not suit the solver.
  SolverPosition Restore(Job& job, const SolverSpec& solver, const std::vector<Net*>& nets) const;

 private:
  Resumption() = default;

  void Read(const std::string& path);
  bool ReadNewest(const SolverDefinition& definition);
  void CopyHistory(const Job& job, const SolverSpec& solver, std::span<float> history) const;

  std::string path_;
  SolverState state_;
  bool is_own_ = false;
};

}  // namespace doppio
