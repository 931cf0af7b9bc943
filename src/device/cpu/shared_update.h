#pragma once

#include <cstdint>
#include <memory>

#include "base/buffer.h"
#include "base/host_ranks.h"
#include "device/cpu/host_part.h"
#include "graph/ops/update.h"

namespace doppio {

// The memory in which the ranks of a host each make one part of an update. The kernels work on a
// draft of the parameters and of the history, so a rank that dies among them leaves the last step
// whole. The host has one history, which alternates with its draft. Each rank keeps parameters of
// its own, since its passes read them many times, and a program may edit them or fork.
class SharedUpdate {
 public:
  // Moves `history` into shared memory. Returns null, on all ranks, if there is too little of that.
  static std::unique_ptr<SharedUpdate> Make(std::unique_ptr<HostRanks> ranks, int threads,
                                            const Buffer& parameters,
                                            std::shared_ptr<Buffer>& history);

  SharedUpdate(std::unique_ptr<HostRanks> ranks, int threads, int64_t floats)
      : ranks_(std::move(ranks)), threads_(threads), floats_(floats) {}

  HostPart part() const { return HostPart(ranks_.get()); }
  const std::shared_ptr<Buffer>& draft_parameters() const { return draft_parameters_; }
  const std::shared_ptr<Buffer>& draft_history() const { return draft_history_; }

  // Copies this rank's part of both buffers into the draft.
  void BeginDraft(const Buffer& parameters, const Buffer& history) const;
  // Makes the draft this rank's state, and waits for nobody. Floats outside the segments of
  // `update` stay as they are, since recurrent state differs from rank to rank.
  // Requires: all ranks have finished their parts.
  void Commit(const ops::SolverUpdate& update, const Buffer& parameters,
              std::shared_ptr<Buffer>& history);

 private:
  void CopyOwnPart(const Buffer& from, const Buffer& to) const;

  std::unique_ptr<HostRanks> ranks_;
  int threads_;
  int64_t floats_;
  std::shared_ptr<Buffer> draft_parameters_;
  std::shared_ptr<Buffer> draft_history_;
};

}  // namespace doppio
