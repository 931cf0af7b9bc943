#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/progress_line.h"

namespace doppio {

// Lets bars be seen if stderr is a terminal. From then on, what is written to `stderr` appears
// above the bar. For a program's main, before it starts threads that write there.
void ShowProgressBars();

// Stands on the terminal's last line while it lives, or while no younger bar does. Bars are made
// and destroyed on one thread; another may advance them meanwhile.
class ProgressBar {
 public:
  struct Task {
    std::string name;
    int64_t total = 0;  // In steps.
    int64_t done = 0;
    int64_t images_per_step = 1;  // If 0, the rate is that of the steps.
  };

  explicit ProgressBar(const Task& task);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // It shows a running mean of the losses.
  void Advance(int64_t steps = 1, std::optional<double> loss = std::nullopt);

 private:
  using Clock = std::chrono::steady_clock;

  // A mean in which older terms fade.
  struct FadingRatio {
    double above = 0;
    double below = 0;

    double Add(double more_above, double more_below, double keep);
  };

  ProgressLine line_;
  double units_per_step_;
  ProgressBar* outer_ = nullptr;
  const Clock::time_point made_ = Clock::now();
  Clock::time_point lap_start_ = made_;  // Moved on by the lives of inner bars.
  int64_t lap_steps_ = 0;
  // The end of the first step, which may have had to warm up, and how many were done then.
  std::optional<Clock::time_point> under_way_;
  int64_t done_at_first_ = 0;
  FadingRatio speed_;
  FadingRatio loss_;
};

}  // namespace doppio
