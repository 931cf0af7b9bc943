#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace doppio {

// A thread that fills items 0, 1, 2, ... into a ring of slots ahead of one consumer. The slots'
// memory is the caller's. One slot is lent to the consumer, so the thread runs `slots` - 1 ahead;
// it then sleeps until half of those are used, which spares most wake-ups.
class Prefetcher {
 public:
  using Fill = std::function<void(int64_t item, int64_t slot)>;

  // Requires: slots > 0.
  Prefetcher(int64_t slots, Fill fill);
  // Waits for the item that is being filled.
  ~Prefetcher();

  // Takes back the slot last returned, waits for the next item and returns its slot. If filling
  // that item threw, so does this call and every later one.
  int64_t Next();

 private:
  void Run();
  // Returns false when it is time to stop.
  bool AwaitFreeSlot();
  // Filled items that nobody has asked for; -1 while the consumer waits. Requires: the lock.
  int64_t Ahead() const { return filled_ - requested_; }
  bool RunningLow() const { return Ahead() < slots_ / 2; }

  const int64_t slots_;
  const Fill fill_;

  std::mutex mutex_;
  std::condition_variable wake_filler_;
  std::condition_variable wake_consumer_;
  int64_t filled_ = 0;
  int64_t requested_ = 0;
  std::exception_ptr failure_;  // Of item `filled_`.
  bool stopping_ = false;

  std::thread thread_;  // Last, as it uses all of the above.
};

}  // namespace doppio
