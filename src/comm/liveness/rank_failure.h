#pragma once

#include <chrono>
#include <string>

#include "base/progress.h"

namespace doppio {

// The error message for each way in which a job can lose a rank. `who` is that rank's name, and
// `last` is what it was last known to be doing.
struct RankFailure {
  std::string cause;
  std::string fix;

  static RankFailure Died(const std::string& who, const Progress& last);
  static RankFailure Silent(const std::string& who, const Progress& last,
                            std::chrono::milliseconds time);
  // What a silent rank says of itself when it wakes, and finds that the others have given it up.
  static RankFailure Evicted(const std::string& who, int iteration, std::chrono::milliseconds time);
  static RankFailure Stuck(const std::string& who, const Progress& last,
                           std::chrono::milliseconds time);
  // All ranks wait. `on_gpu` is one that waits for its GPU while others do not, if there is one.
  static RankFailure Standstill(const std::string& on_gpu, int iteration,
                                std::chrono::milliseconds time);
};

}  // namespace doppio
