#pragma once

#include <chrono>
#include <cstdint>

#include "base/progress.h"

// Where a thread's time goes, apart from computing.
namespace doppio {

enum class Activity : uint8_t { kWaitingForData, kWaitingForRanks };

// Counts the calling thread's time as `activity` while this object lives. A nested scope's time
// counts towards the outermost scope.
class ActivityScope {
 public:
  explicit ActivityScope(Activity activity);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

 private:
  Activity activity_;
  AwaitScope awaiting_;
  std::chrono::steady_clock::time_point start_;
};

// How long the calling thread has spent in scopes of `activity` that have ended.
std::chrono::nanoseconds TimeSpent(Activity activity);

}  // namespace doppio
