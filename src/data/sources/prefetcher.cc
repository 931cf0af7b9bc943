#include "data/sources/prefetcher.h"

#include <string>
#include <system_error>
#include <utility>

#include "base/activity.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/progress.h"
#include "base/trace.h"

namespace doppio {

Prefetcher::Prefetcher(const Options& options, Begin begin)
    : slots_(options.slots), parts_(options.parts), begin_(std::move(begin)), parts_done_(slots_) {
  threads_.reserve(options.threads);
  try {
    while (std::ssize(threads_) < options.threads) threads_.emplace_back([this] { Run(); });
  } catch (const std::system_error& error) {
    // Fewer threads give the same items.
    if (threads_.empty()) {
      throw Error("", std::string("cannot start a thread to read the data: ") + error.what(),
                  "raise the limits on processes and memory (ulimit -u, ulimit -v)");
    }
  }
}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_filler_.notify_one();
  for (std::thread& thread : threads_) thread.join();
}

int64_t Prefetcher::Next() {
  const TraceSpan span(Track::kData, "Wait for data");
  const ActivityScope waiting(Activity::kWaitingForData);
  if (threads_.empty()) return FillHere();
  std::unique_lock lock(mutex_);
  const int64_t item = requested_++;
  if (RunningLow()) {
    lock.unlock();  // Otherwise the woken thread would only wait for the lock.
    wake_filler_.notify_one();
    lock.lock();
  }
  // While tasks are running, one that comes earlier may still fail.
  wake_consumer_.wait(lock, [&] { return filled_ > item || (failure_ && running_ == 0); });
  if (filled_ <= item) std::rethrow_exception(failure_);
  return item % slots_;
}

int64_t Prefetcher::FillHere() {
  if (failure_) std::rethrow_exception(failure_);
  const int64_t item = requested_++;
  try {
    for (int64_t part = 0; part < parts_; ++part) {
      const TraceSpan span(Track::kData, "Read", "batch", item);
      if (const Work rest = begin_(item, part, item % slots_)) rest();
    }
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
  return item % slots_;
}

void Prefetcher::Run() {
  while (true) {
    std::unique_lock turn(turn_);
    const std::optional<int64_t> task = Claim();
    if (!task) return;
    std::exception_ptr failure;
    try {
      const ForkDelay delay;
      const int64_t item = *task / parts_;
      const Work rest = [&] {
        const TraceSpan span(Track::kData, "Read", "batch", item);
        return begin_(item, *task % parts_, item % slots_);
      }();
      turn.unlock();
      if (rest) {
        const TraceSpan span(Track::kData, "Decode", "batch", item);
        rest();
      }
    } catch (...) {
      failure = std::current_exception();
    }
    NoteProgress();
    Finish(*task, failure);
  }
}

std::optional<int64_t> Prefetcher::Claim() {
  std::unique_lock lock(mutex_);
  if (claimed_ % parts_ == 0 && Ahead() >= slots_ - 1) {
    wake_filler_.wait(lock, [&] { return RunningLow() || stopping_; });
  }
  if (stopping_ || failure_) return std::nullopt;
  ++running_;
  return claimed_++;
}

void Prefetcher::Finish(int64_t task, const std::exception_ptr& failure) {
  std::unique_lock lock(mutex_);
  --running_;
  if (!failure) {
    ++parts_done_[task / parts_ % slots_];
  } else if (!failure_ || task < failed_task_) {
    failure_ = failure;
    failed_task_ = task;
  }
  const int64_t filled_before = filled_;
  while (parts_done_[filled_ % slots_] == parts_) parts_done_[filled_++ % slots_] = 0;
  const bool has_news = filled_ > filled_before || failure_;
  lock.unlock();
  if (has_news) wake_consumer_.notify_one();
}

}  // namespace doppio
