#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/progress_line.h"

namespace doppio {

// Enables progress bars if stderr is a terminal. From then on, what is written to `stderr` appears
// above the bar. Call it from main, before starting threads that write to `stderr`.
void ShowProgressBars();
// Does the same for a stderr that another process copies to the open file `terminal`. That file is
// only asked whether it is a terminal, and how wide; it must stay open.
void ShowProgressBars(int terminal);

// A bar on the terminal's last line. Only the newest living bar is shown. Bars are made and
// destroyed on one thread; another thread may advance them meanwhile.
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

  // Counts `steps` as done. The bar shows a running mean of the losses passed here.
  void Advance(int64_t steps = 1, std::optional<double> loss = std::nullopt);
  // Shows the latest test's score, here and in the bars that are made while this one lives.
  void SetScore(const std::optional<ProgressLine::Score>& score);

 private:
  using Clock = std::chrono::steady_clock;

  // A ratio of two exponentially decaying sums.
  struct FadingRatio {
    double above = 0;
    double below = 0;

    double Add(double more_above, double more_below, double keep);
  };

  ProgressLine line_;
  double units_per_step_;
  ProgressBar* outer_ = nullptr;
  const Clock::time_point made_ = Clock::now();
  Clock::time_point lap_start_ = made_;  // Shifted to leave out the time of nested bars.
  int64_t lap_steps_ = 0;
  // When the first step ended, and how many steps were done then. That step may include warm-up.
  std::optional<Clock::time_point> under_way_;
  int64_t done_at_first_ = 0;
  FadingRatio speed_;
  FadingRatio loss_;
};

}  // namespace doppio
