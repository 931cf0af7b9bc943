#pragma once

#include <chrono>

namespace doppio {

// Paces one wait that has to poll: at full speed first, then yielding the core, then asleep. So a
// short wait costs no latency, and a long one leaves the core to the rank that is waited for.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;
  // MPI moves a message on by one stage per poll, and most have several.
  static constexpr int kPollsPerSleep = 4;

  // `oversubscribed` says that the rank which is waited for may need this very core.
  explicit Backoff(bool oversubscribed) : oversubscribed_(oversubscribed) {}

  // Call it after each poll that found nothing.
  void Pause();
  // Whether a wait that can sleep until it is woken should now do so.
  bool ShouldSleep() const;
  Clock::duration waited() const { return Clock::now() - start_; }

 private:
  bool oversubscribed_;
  Clock::time_point start_ = Clock::now();
  int polls_since_sleep_ = 0;
};

}  // namespace doppio
