#pragma once

#include <cstdint>
#include <span>

#include "base/host_ranks.h"
#include "device/cpu/parallel.h"

namespace doppio {

// This rank's part in a kernel of the update, which the ranks of a host may run together. The
// parameters and the history are then memory that they share, while the gradients, the outputs and
// the workspace are each rank's own. Without `ranks`, the part is the whole.
// All ranks must make the same calls of Barrier and AllGather, outside parallel loops.
class HostPart {
 public:
  explicit HostPart(HostRanks* ranks = nullptr) : ranks_(ranks) {}

  // Of `count` items, those that this rank takes.
  Share Of(int64_t count, int64_t grain = 1) const {
    if (ranks_ == nullptr) return {0, count};
    return ShareOf(count, ranks_->size(), ranks_->index(), grain);
  }
  // Of the parameters, and of each depth of the history, the floats that this rank writes. Other
  // floats may be touched only between two calls of Barrier or AllGather.
  Share OfFlatBuffer(int64_t floats) const { return Of(floats, kPageFloats); }

  void Barrier() const {
    if (ranks_ != nullptr) ranks_->Barrier();
  }

  // Calls compute(i) for this rank's items, on its threads, and leaves all ranks' results in `all`.
  template <typename T, typename Compute>
  void AllGather(std::span<T> all, int threads, int64_t grain, const Compute& compute) const {
    const Share own = Of(std::ssize(all));
    ParallelFor(threads, own.size(), grain, [&](Share share) {
      for (int64_t i = own.begin + share.begin; i < own.begin + share.end; ++i) all[i] = compute(i);
    });
    if (ranks_ == nullptr) return;
    ranks_->AllGather(std::as_writable_bytes(all),
                      std::as_bytes(all.subspan(own.begin, own.size())));
  }

 private:
  static constexpr int64_t kPageFloats = 1024;

  HostRanks* ranks_;
};

}  // namespace doppio
