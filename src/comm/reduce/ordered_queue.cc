#include "comm/reduce/ordered_queue.h"

#include <glog/logging.h>

#include <utility>

namespace doppio {

void OrderedQueue::MarkReady(int64_t sequence, std::function<void()> issue) {
  CHECK(sequence >= issued_ && sequence < reserved_ && !ready_.contains(sequence))
      << "operation " << sequence << " is not reserved, or is ready twice";
  ready_.emplace(sequence, std::move(issue));
  try {
    while (const auto next = ready_.extract(issued_)) {
      next.mapped()();
      ++issued_;
    }
  } catch (...) {
    ready_.clear();  // They may point to memory that unwinding frees.
    throw;
  }
}

}  // namespace doppio
