#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "observe/speedometer.h"
#include "runtime/evaluation.h"
#include "train/run_report.h"

namespace caffe {
class SolverParameter;
}

namespace doppio {

// Follows the steps of training: it logs their loss and speed, and stops a run that has diverged.
// A GPU is left as many steps to work on as it wants, unless a step is displayed. All ranks make
// the same calls; each may throw Error.
class Monitor {
 public:
  // `stepper` runs `net`.
  Monitor(Job& job, Stepper& stepper, const caffe::SolverParameter& settings, int iteration,
          Net& net, RunReport& report);

  // Call it before each Stepper::Compute.
  void BeginStep() { speedometer_.BeginStep(); }
  // Call it after each Stepper::Commit. `outputs` is set if the step is displayed.
  void Follow(int iteration, float rate, std::optional<StepScores> outputs);
  // Waits for all steps. When it returns, none has failed on any rank. The time from here to the
  // next step does not count in the speed.
  void Settle();
  // Logs the loss of the forward pass after the last step. Throws Error if it is not finite.
  void LogLastLoss(int iteration, float loss);
  // The loss of the last step that was waited for; 0 before the first.
  float loss() const { return loss_; }

  // recent_losses() returns the losses that average_loss smooths, oldest first. Recall restores
  // them from the run that this one resumes.
  std::vector<float> recent_losses() const {
    return {recent_losses_.begin(), recent_losses_.end()};
  }
  void RestoreLosses(const std::vector<float>& losses);
  // Replaces Settle once the job may end at any moment: it runs no collective. Returns how many of
  // the last steps changed nothing.
  int CountUnappliedSteps();
  // Whether a step has failed that the same weights would probably fail again.
  bool weights_have_diverged() const { return weights_have_diverged_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Step {
    int iteration = 0;
    float rate = 0;
    std::optional<StepScores> outputs;
    // Whether the step changed the weights, once its loss has been counted.
    std::optional<bool> applied;
  };

  void ReviewAllBut(int newest);
  void Review(Step& step, const Stepper::Outcome& outcome);
  [[noreturn]] void Fail(Step& step, float loss);
  float Smoothed(float loss);
  void LogProgress(Step& step, float loss);

  Job& job_;
  Stepper& stepper_;
  const caffe::SolverParameter& settings_;
  Net& net_;
  RunReport& report_;
  Speedometer speedometer_;
  std::deque<Step> unreviewed_;
  std::deque<float> recent_losses_;
  float loss_ = 0;
  bool weights_have_diverged_ = false;
  int last_display_;
  Clock::time_point last_display_time_ = Clock::now();
};

}  // namespace doppio
