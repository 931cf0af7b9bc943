#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace doppio {

// Threads that fill items 0, 1, 2, ... into a ring of slots ahead of one consumer. The slots'
// memory is the caller's. One slot is lent to the consumer, so the threads run `slots` - 1 ahead;
// they then sleep until half of those are used, which spares most wake-ups. A fork waits for the
// parts that are being filled. The child lacks the threads, and must neither use nor destroy this.
class Prefetcher {
 public:
  struct Options {
    int64_t slots = 1;
    // The number of parts of each item. Parts let all threads work on the item that is due first.
    int64_t parts = 1;
    int threads = 1;  // With 0, Next fills each item itself, and nothing is filled ahead.
  };
  using Work = std::function<void()>;
  // Begins one part of an item. It is called for one part at a time, in order, which suits a
  // store's cursor. It returns the rest of that part's work, if any, which runs in parallel with
  // other parts.
  using Begin = std::function<Work(int64_t item, int64_t part, int64_t slot)>;

  // Requires: slots and parts are positive. Throws Error if the system refuses all threads.
  Prefetcher(const Options& options, Begin begin);
  // Waits for the parts that are being filled.
  ~Prefetcher();

  // Takes back the slot last returned, waits for the next item and returns its slot. If filling
  // that item threw, this call and every later one throw what its first such part did.
  int64_t Next();

 private:
  int64_t FillHere();
  // The loop of each thread. A task is one part of an item; tasks are numbered over all items.
  void Run();
  // Waits until the next task has a free slot and returns the task, or nullopt when it is time to
  // stop.
  std::optional<int64_t> Claim();
  void Finish(int64_t task, const std::exception_ptr& failure);
  // Returns how many begun items the consumer has not asked for, or -1 while it waits.
  // Requires: `mutex_` is held.
  int64_t Ahead() const { return claimed_ / parts_ - requested_; }
  bool RunningLow() const { return Ahead() < slots_ / 2; }

  const int64_t slots_;
  const int64_t parts_;
  const Begin begin_;

  std::mutex turn_;   // Held from claiming a task until it has begun.
  std::mutex mutex_;  // Guards all members below.
  std::condition_variable wake_filler_;
  std::condition_variable wake_consumer_;
  int64_t claimed_ = 0;  // The number of tasks claimed.
  int64_t running_ = 0;
  std::vector<int64_t> parts_done_;  // By slot.
  int64_t filled_ = 0;               // The number of items filled.
  int64_t requested_ = 0;
  std::exception_ptr failure_;
  int64_t failed_task_ = 0;
  bool stopping_ = false;

  std::vector<std::thread> threads_;
};

}  // namespace doppio
