#include "comm/waits.h"

namespace doppio {

void Waits::SetBesideCompute(bool beside) {
  {
    const std::lock_guard lock(mutex_);
    beside_compute_ = beside;
  }
  if (!beside) changed_.notify_all();
}

void Waits::Nap(std::chrono::microseconds time) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, time, [this] { return !beside_compute_; });
}

}  // namespace doppio
