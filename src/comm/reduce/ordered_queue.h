#pragma once

#include <cstdint>
#include <functional>
#include <map>

namespace doppio {

// Issues operations strictly in the order of their sequence numbers, whatever the order in which
// they become ready. If all ranks number the collectives of all their communicators in one order,
// the earliest unfinished one is first in line on each of its ranks, so none can deadlock.
// Use from one thread.
class OrderedQueue {
 public:
  // The next sequence number. Nothing later is issued until this one has been.
  [[nodiscard]] int64_t Reserve() { return reserved_++; }
  // Calls `issue` now if its turn has come, and then all that were waiting for it. If one throws,
  // those that wait are dropped. Requires: `sequence` is reserved, and was not ready before.
  void MarkReady(int64_t sequence, std::function<void()> issue);

 private:
  int64_t reserved_ = 0;
  int64_t issued_ = 0;
  std::map<int64_t, std::function<void()>> ready_;
};

}  // namespace doppio
