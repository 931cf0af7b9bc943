#pragma once

#include <cstddef>
#include <map>

#include "runtime/net.h"

namespace doppio {

// Finds the host layers that supply data and were written for one process, and so give all ranks
// the same records. Several ranks would then only repeat each other's work.
class BatchComparison {
 public:
  // The job and the net must outlive it.
  BatchComparison(const Job& job, Net& net);

  // Compares the ranks' last batches. Call it on all ranks after the passes of each step. It is a
  // collective only until the ranks have differed. Throws Error on all ranks.
  void Check();

 private:
  const Job& job_;
  Net& net_;
  bool has_one_source_ = false;  // All data comes from one layer.
  int steps_ = 0;
  // For each layer that has been alike on all ranks so far, the hash of its first batch.
  std::map<int, size_t> suspects_;
};

}  // namespace doppio
