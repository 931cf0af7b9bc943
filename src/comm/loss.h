#pragma once

#include <chrono>
#include <string>
#include <tuple>

#include "base/progress.h"

namespace doppio {

// Such as "rank 3 on a".
std::string NameOfRank(int rank, const std::string& host);

// The words for each way in which a job loses a rank. `who` is a rank's name.
struct Loss {
  std::string cause;
  std::string fix;

  static Loss Died(const std::string& who, const Progress& last);
  static Loss Silent(const std::string& who, const Progress& last, std::chrono::milliseconds time);
  // As the silent rank itself learns when it wakes.
  static Loss Dismissed(const std::string& who, int iteration, std::chrono::milliseconds time);
  static Loss Stuck(const std::string& who, const Progress& last, std::chrono::milliseconds time);
  // All ranks wait. `on_gpu` is one that waits for its GPU while others do not, if there is one.
  static Loss Standstill(const std::string& on_gpu, int iteration, std::chrono::milliseconds time);

  auto fields() { return std::tie(cause, fix); }
};

}  // namespace doppio
