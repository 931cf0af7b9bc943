#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"
#include "comm/failure_protocol.h"
#include "comm/nccl_module.h"
#include "comm/ordered_queue.h"
#include "comm/reducer.h"
#include "comm/team.h"
#include "comm/transport.h"

namespace doppio {

// Runs the collectives of a rank, MPI's and NCCL's, in one order, and is all that touches its
// Transport. Queued sums run on the caller's thread when it waits; a thread that calls RunSums
// could take that over.
//
// MPI's run in rounds, each opened by a roll call that uses only the queue's memory. A rank
// that fails does so between rounds, so the others stop in the next roll call, and no transfer is
// left pointing to memory that unwinding will free. Only a fault of the network can break off a
// round later. Then the ranks agree before the exception leaves, and the transport is dropped.
class CollectiveQueue {
 public:
  // Tells kinds of round apart in the roll call.
  enum class Round { kSums, kSumOfDoubles, kBroadcast, kGather, kMessages, kBarrier, kLeave };

  CollectiveQueue(std::unique_ptr<Transport> transport, const World& world,
                  std::chrono::milliseconds patience);
  CollectiveQueue(const CollectiveQueue&) = delete;
  CollectiveQueue& operator=(const CollectiveQueue&) = delete;
  // Leaves the job. During unwinding, that counts as a failure of this rank.
  ~CollectiveQueue();

  void UseReduceMethod(ReduceMethod method);
  void QueueSum(std::span<float> bucket);
  void RunSums();
  // Runs the queued sums, then `collective`, which moves `count` elements.
  void Run(Round round, size_t count, const std::function<void(Communicator&)>& collective);

  // Runs the queued sums, then `operation`: a call of NCCL's, which has no roll call.
  void Issue(const std::function<void()>& operation);
  // Keeps `communicator`, to abort it if the job fails and else to close it on leaving.
  NcclCommunicator& Adopt(std::unique_ptr<NcclCommunicator> communicator);

  // These two serve waits outside rounds. They give up and throw PeerFailure if a rank has failed.
  void CheckPeers();
  // The ranks that do not answer a call within `limit`.
  std::vector<int> FindLostRanks(std::chrono::milliseconds limit);
  std::chrono::milliseconds patience() const { return patience_; }

  // Tells the others that the job is over, and aborts NCCL. Only the first call counts.
  void GiveUp(bool failed_here) noexcept;
  Team::Verdict AgreeOnFailure(bool failed_here);

 private:
  template <typename Body>
  void RunRound(RandomStream signature, Body body);
  void CallRoll(RandomStream signature);
  void Abandon(bool failed_here);
  [[noreturn]] void StopForPeer();
  bool LeaveInOrder();
  void CloseNccl();

  World world_;
  std::chrono::milliseconds patience_;
  OrderedQueue order_;
  std::unique_ptr<Transport> transport_;
  FailureProtocol protocol_;
  ReduceMethod method_ = ReduceMethod::kAuto;
  std::unique_ptr<Reducer> reducer_;
  std::vector<std::span<float>> buckets_;
  int64_t buckets_sequence_ = 0;  // Their place in the order, which the first of them reserves.
  std::unique_ptr<NcclCommunicator> nccl_;
  std::array<int64_t, 2> roll_call_{};
  int64_t finished_rounds_ = 0;
  std::optional<Team::Verdict> verdict_;
  bool abandoned_ = false;  // Transfers point to memory that may be gone: they must never move.
};

}  // namespace doppio
