#include "comm/transport/backoff.h"

#include <algorithm>
#include <thread>

namespace doppio {
namespace {

using std::chrono::microseconds;

// Covers a transfer within a host. To yield sooner would hand a whole time slice to any other
// process that wants the core, and keep the peer waiting for it.
constexpr microseconds kSpinTime{300};
// With a core of its own, a rank stays awake through the usual skew between ranks' steps.
constexpr microseconds kYieldTime{5000};
constexpr microseconds kOversubscribedYieldTime{200};
// A sleep lengthens the wait by this fraction at most.
constexpr int kSleepDivisor = 32;
constexpr microseconds kLongestSleep{1000};

}  // namespace

bool Backoff::ShouldSleep() const {
  return waited() >= (oversubscribed_ ? kOversubscribedYieldTime : kYieldTime);
}

void Backoff::Pause() {
  const Clock::duration time = waited();
  if (!oversubscribed_ && time < kSpinTime) return;
  if (!ShouldSleep()) {
    std::this_thread::yield();
  } else if (++polls_since_sleep_ == kPollsPerSleep) {
    polls_since_sleep_ = 0;
    std::this_thread::sleep_for(std::min<Clock::duration>(time / kSleepDivisor, kLongestSleep));
  }
}

}  // namespace doppio
