#include "comm/transport/wait_policy.h"

namespace doppio {

void WaitPolicy::SetBesideCompute(bool beside) {
  {
    const std::lock_guard lock(mutex_);
    beside_compute_ = beside;
  }
  if (!beside) changed_.notify_all();
}

void WaitPolicy::Nap(std::chrono::microseconds time) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, time, [this] { return !beside_compute_; });
}

}  // namespace doppio
