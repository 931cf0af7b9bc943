#pragma once

#include <memory>
#include <span>

#include "comm/reduce/collective_queue.h"
#include "comm/team.h"
#include "comm/transport/nccl/nccl_module.h"

namespace doppio {

// Sums buckets on the GPUs of all ranks, through the queue. NCCL has no time limits, so every wait
// also listens for failed peers. The communicator is aborted before any exception leaves.
class NcclReducer {
 public:
  // A collective. If the module does not load on some rank, all ranks throw Error if it is
  // `required`, and else get null. `team` and its `queue` must outlive the result.
  static std::unique_ptr<NcclReducer> Connect(Team& team, CollectiveQueue& queue, bool required);

  NcclReducer(Team& team, CollectiveQueue& queue, const NcclModule& module);

  // Returns once the sum is in `stream`.
  void StartSum(std::span<float> bucket, void* stream);
  void Poll();

 private:
  template <typename Body>
  void Guard(Body body);
  bool CallHasFinished();
  void AwaitCall();

  CollectiveQueue& queue_;
  NcclCommunicator* communicator_ = nullptr;  // The queue owns it.
};

}  // namespace doppio
