#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "plan/update_plan.h"
#include "runtime/net.h"

namespace doppio {

// Runs steps of one net over all ranks. A step is Compute, which changes nothing that lasts, and
// then Commit. A GPU may still be working on both when they return.
class Stepper {
 public:
  struct Options {
    int64_t most_shards = 1;           // In a step, over all ranks.
    std::optional<SolverSpec> solver;  // Without one, a step only runs forward.
    bool sum_during_backward = true;
    std::vector<std::string> watch;  // As in a PlanRequest,
    int64_t samples = 0;             // and so is this.
  };
  // Called after each shard that this rank computes, while its results can be read.
  using ShardObserver = std::function<void(const StepState&, const CompiledNet&)>;

  // Requires: the job has all its nets. Throws Error.
  Stepper(Job& job, Net& net, const Options& options);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  const Plan& plan() const { return compiled_.plan; }
  CompiledNet& compiled() const { return compiled_; }
  int64_t most_shards() const { return most_shards_; }

  // Computes this rank's part of `shards` shards, and sums their contributions over all ranks.
  void Compute(int64_t shards, const ShardObserver& after_shard);
  // Applies the step. If anything is not finite, it changes no parameter.
  void Commit(float rate, const RuleCorrections& corrections = {});

  struct Outcome {
    float loss = 0;  // The mean over the shards, given a solver.
    float norm = 0;  // Of the summed gradients; NaN if the step was not applied.
  };
  // That of a committed step. Requires: `steps_ago` is at most the device's lookahead.
  Outcome OutcomeOf(int steps_ago);
  // Waits for all steps, and throws this rank's errors.
  void Finish() const { compiled_.program->Finish(); }

 private:
  void RunShard(StepState state);

  Job& job_;
  Net& net_;
  int64_t most_shards_;
  CompiledNet& compiled_;
  Plan update_plan_;
  std::unique_ptr<Program> update_;
  ShardRange range_;
};

}  // namespace doppio
