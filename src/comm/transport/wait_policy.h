#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

namespace doppio {

// Says how a rank's collectives wait (spinning, yielding or asleep), and what interrupts them.
class WaitPolicy {
 public:
  // A wait that sleeps until it is woken checks this often.
  static constexpr std::chrono::milliseconds kCheckInterval{20};
  static constexpr int kSeveralRanks = -1;

  // Every wait calls `check` with the rank that it waits for, and ends if that throws.
  void InterruptWith(std::function<void(int)> check) { check_ = std::move(check); }
  void Check(int awaited = kSeveralRanks) const { check_(awaited); }

  // Whether the rank that is waited for may need this very core.
  bool oversubscribed() const { return oversubscribed_; }
  void set_oversubscribed(bool oversubscribed) { oversubscribed_ = oversubscribed; }

  // Whether this rank computes on another thread, from which a wait must not take the core.
  bool beside_compute() const { return beside_compute_; }
  void SetBesideCompute(bool beside);
  // Sleeps for `time`, or until the computing ends.
  void Nap(std::chrono::microseconds time);

 private:
  std::function<void(int)> check_ = [](int /*awaited*/) {};
  bool oversubscribed_ = false;
  std::atomic<bool> beside_compute_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace doppio
