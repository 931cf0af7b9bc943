#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "comm/reduce/tree_reducer.h"

namespace doppio {

// Buckets that wait for their sums, which they get one at a time and in order: from a thread of its
// own while the caller computes, and from the caller once that has nothing else to do.
// Use from one thread.
class BucketQueue {
 public:
  struct Bucket {
    std::span<float> values;
    int64_t begin = 0;
    bool opens_step = false;
    // If it is set, the stacks of all ranks are summed into `values`, along the tree of shards.
    std::optional<ShardStack> stack{};
  };

  explicit BucketQueue(std::function<void(const Bucket&)> sum) : sum_(std::move(sum)) {}
  ~BucketQueue();

  // With `overlap`, the thread sums the bucket as soon as it can. Else that is left to Finish.
  void Add(const Bucket& bucket, bool overlap);
  // Returns when all are summed. If a sum has thrown, so does this, and the rest are dropped.
  void Finish();
  // Waits for the sum that is under way, and drops the rest.
  void Cancel();

 private:
  void Work();
  // Waits until the thread is idle, and returns the buckets that it has not begun.
  std::deque<Bucket> TakeOver();

  std::function<void(const Bucket&)> sum_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_idle_;
  std::deque<Bucket> waiting_;
  bool busy_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace doppio
