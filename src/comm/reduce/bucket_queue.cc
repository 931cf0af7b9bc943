#include "comm/reduce/bucket_queue.h"

#include <utility>

#include "comm/transport/quick_wakeup.h"

namespace doppio {

BucketQueue::~BucketQueue() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void BucketQueue::Add(const Bucket& bucket, bool overlap) {
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(bucket);
  }
  if (!overlap) return;
  // The thread starts only now, so that it runs on the cores that pinning has left for such
  // threads.
  if (!thread_.joinable()) thread_ = std::thread([this] { Work(); });
  has_work_.notify_one();
}

void BucketQueue::Finish() {
  const std::deque<Bucket> rest = TakeOver();
  if (failure_) std::rethrow_exception(failure_);
  for (const Bucket& bucket : rest) sum_(bucket);
}

void BucketQueue::Cancel() { TakeOver(); }

void BucketQueue::Work() {
  AskForQuickWakeups();
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [this] { return closing_ || (!waiting_.empty() && !failure_); });
    if (closing_) return;
    const Bucket bucket = waiting_.front();
    waiting_.pop_front();
    busy_ = true;
    lock.unlock();
    std::exception_ptr failure;
    try {
      sum_(bucket);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    busy_ = false;
    is_idle_.notify_one();
  }
}

std::deque<BucketQueue::Bucket> BucketQueue::TakeOver() {
  std::unique_lock lock(mutex_);
  std::deque<Bucket> rest = std::exchange(waiting_, {});
  is_idle_.wait(lock, [this] { return !busy_; });
  return rest;
}

}  // namespace doppio
