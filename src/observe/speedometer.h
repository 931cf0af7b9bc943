#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "observe/time_report.h"
#include "runtime/job.h"

namespace doppio {

// A run of steps, as rank 0 sees it.
struct Pace {
  double count = 0;                // Over all ranks,
  std::string unit;                // of "images" or "batches".
  std::vector<Timesheet> sheets;   // For each rank,
  std::vector<std::string> hosts;  // as are these.
};

// Times the steps of training, and says where the time goes. All ranks make the same calls, on the
// thread that trains; each may throw Error.
class Speedometer {
 public:
  // A step has `shards` batches over all ranks, each of `batch_size` images if that is known.
  Speedometer(Job& job, int64_t shards, std::optional<int64_t> batch_size);

  // Starts the clock if it is paused, on all ranks together.
  void BeginStep();
  // For tests, snapshots and whatever else is no part of a step.
  void Pause();
  // Logs the speed since the last call, and warns of a slow rank. Requires: no step is under way.
  Pace Log();

 private:
  void Lap();

  Job& job_;
  int64_t shards_;
  std::optional<int64_t> batch_size_;
  Vantage vantage_;
  SlowRankFinder finder_;
  int64_t steps_ = 0;
  Timesheet sheet_;
  std::optional<Timesheet> lap_start_;  // None while paused.
};

}  // namespace doppio
