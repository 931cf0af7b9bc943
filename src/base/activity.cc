#include "base/activity.h"

#include <array>
#include <cstddef>

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

struct Timesheet {
  int open_scopes = 0;
  std::array<Clock::duration, 2> spent{};
};

Timesheet& OfThread() {
  thread_local Timesheet timesheet;
  return timesheet;
}

}  // namespace

ActivityScope::ActivityScope(Activity activity)
    : activity_(activity),
      awaiting_(activity == Activity::kWaitingForData ? Awaited::kData : Awaited::kRanks),
      start_(Clock::now()) {
  ++OfThread().open_scopes;
}

ActivityScope::~ActivityScope() {
  Timesheet& timesheet = OfThread();
  if (--timesheet.open_scopes > 0) return;
  timesheet.spent[static_cast<size_t>(activity_)] += Clock::now() - start_;
}

std::chrono::nanoseconds TimeSpent(Activity activity) {
  return OfThread().spent[static_cast<size_t>(activity)];
}

}  // namespace doppio
