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
#include "comm/reducer.h"
#include "comm/team.h"
#include "comm/transport.h"

namespace doppio {

// Runs the collectives of a rank in order, and is all that touches its Transport. Queued sums run
// on the caller's thread when it waits; a thread that calls RunSums could take that over.
//
// Collectives run in rounds, each opened by a roll call that uses only the queue's memory. A rank
// that fails does so between rounds, so the others stop in the next roll call, and no transfer is
// left pointing to memory that unwinding will free. Only a fault of the network can break off a
// round later. Then the ranks agree before the exception leaves, and the transport is dropped.
class CollectiveQueue {
 public:
  // Tells kinds of round apart in the roll call.
  enum class Round { kSums, kSumOfDoubles, kBroadcast, kBarrier, kLeave };

  CollectiveQueue(std::unique_ptr<Transport> transport, const World& world,
                  std::chrono::milliseconds patience);
  CollectiveQueue(const CollectiveQueue&) = delete;
  CollectiveQueue& operator=(const CollectiveQueue&) = delete;
  // Leaves the job. During unwinding, that counts as a failure of this rank.
  ~CollectiveQueue();

  void UseReduceMethod(ReduceMethod method);
  void QueueSum(std::span<float> bucket) { buckets_.push_back(bucket); }
  void RunSums();
  // Runs the queued sums, then `collective`, which moves `count` elements.
  void Run(Round round, size_t count, const std::function<void(Communicator&)>& collective);

  Team::Verdict AgreeOnFailure(bool failed_here);

 private:
  template <typename Body>
  void RunRound(RandomStream signature, Body body);
  void CallRoll(RandomStream signature);
  void Abandon(bool failed_here);
  bool LeaveInOrder();

  World world_;
  std::unique_ptr<Transport> transport_;
  FailureProtocol protocol_;
  ReduceMethod method_ = ReduceMethod::kAuto;
  std::unique_ptr<Reducer> reducer_;
  std::vector<std::span<float>> buckets_;
  std::array<int64_t, 2> roll_call_{};
  int64_t finished_rounds_ = 0;
  std::optional<Team::Verdict> verdict_;
  bool abandoned_ = false;  // Transfers point to memory that may be gone: they must never move.
};

}  // namespace doppio
