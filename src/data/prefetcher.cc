#include "data/prefetcher.h"

#include <utility>

namespace doppio {

Prefetcher::Prefetcher(int64_t slots, Fill fill)
    : slots_(slots), fill_(std::move(fill)), thread_([this] { Run(); }) {}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_filler_.notify_one();
  thread_.join();
}

int64_t Prefetcher::Next() {
  std::unique_lock lock(mutex_);
  const int64_t item = requested_++;
  if (RunningLow()) {
    lock.unlock();  // Or the thread would wake only to wait for the lock.
    wake_filler_.notify_one();
    lock.lock();
  }
  wake_consumer_.wait(lock, [&] { return filled_ > item || failure_; });
  if (filled_ <= item) std::rethrow_exception(failure_);
  return item % slots_;
}

void Prefetcher::Run() {
  try {
    for (int64_t item = 0; AwaitFreeSlot(); ++item) {
      fill_(item, item % slots_);
      {
        const std::lock_guard lock(mutex_);
        ++filled_;
      }
      wake_consumer_.notify_one();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    wake_consumer_.notify_one();
  }
}

bool Prefetcher::AwaitFreeSlot() {
  std::unique_lock lock(mutex_);
  if (Ahead() >= slots_ - 1) wake_filler_.wait(lock, [&] { return RunningLow() || stopping_; });
  return !stopping_;
}

}  // namespace doppio
