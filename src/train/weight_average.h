#pragma once

#include <cstdint>
#include <vector>

#include "plan/update_plan.h"
#include "runtime/job.h"

namespace caffe {
class SolverParameter;
}

// The moving average of ema_decay. It is the last depth of the history, where the update moves it.
// It exists from the first update on, so a program may load weights until then.
namespace doppio {

// The weight in the average of the parameters that an iteration leaves.
float AverageShareAt(const caffe::SolverParameter& solver, int iteration);

// Where the average begins in Space::kHistory.
inline int64_t AverageOffset(const Job& job, const SolverSpec& solver) {
  return solver.rule_depth() * job.parameters.floats();
}

// The flat buffers that a solver needs beside the parameters and the gradients: its history, and
// one for the weights that a test of the average sets aside.
inline int BuffersOf(const SolverSpec& solver) {
  return solver.history_depth() + (solver.averages ? 1 : 0);
}

// Lets this rank's nets run on the average for a while. Nothing here is a collective.
class AverageInUse {
 public:
  // Both must outlive it.
  AverageInUse(Job& job, const SolverSpec& solver) : job_(job), solver_(solver) {}

  // From SetAside to Release, this holds the start of Space::kParameters as training has left it.
  // Otherwise it is empty. Only those two calls change it, and neither changes the device.
  const std::vector<float>& training_weights() const { return training_weights_; }

  // Call these four in order. Requires: the average exists.
  void SetAside();
  void Install();
  void Uninstall();
  void Release() { training_weights_ = std::vector<float>(); }

 private:
  Job& job_;
  const SolverSpec& solver_;
  std::vector<float> training_weights_;
};

}  // namespace doppio
