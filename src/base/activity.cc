#include "base/activity.h"

#include <array>
#include <cstddef>

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;

struct ActivityTotals {
  int open_scopes = 0;
  std::array<Clock::duration, 2> spent{};
};

ActivityTotals& TotalsOfThisThread() {
  thread_local ActivityTotals totals;
  return totals;
}

}  // namespace

ActivityScope::ActivityScope(Activity activity)
    : activity_(activity),
      awaiting_(activity == Activity::kWaitingForData ? Awaited::kData : Awaited::kRanks),
      start_(Clock::now()) {
  ++TotalsOfThisThread().open_scopes;
}

ActivityScope::~ActivityScope() {
  ActivityTotals& totals = TotalsOfThisThread();
  if (--totals.open_scopes > 0) return;
  totals.spent[static_cast<size_t>(activity_)] += Clock::now() - start_;
}

std::chrono::nanoseconds TimeSpent(Activity activity) {
  return TotalsOfThisThread().spent[static_cast<size_t>(activity)];
}

}  // namespace doppio
