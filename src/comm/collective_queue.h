#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/random.h"
#include "comm/bucket_line.h"
#include "comm/communicator.h"
#include "comm/failure_protocol.h"
#include "comm/join/join.h"
#include "comm/nccl_module.h"
#include "comm/ordered_queue.h"
#include "comm/reduce/reducer.h"
#include "comm/team.h"

namespace doppio {

// Runs the collectives of a rank, NCCL's too, in one order. Use from one thread.
//
// Those in host memory are counted as rounds. Each, apart from the later buckets of a step, opens
// with a roll call that uses only the queue's memory: ranks that mean different things find out
// there, and most failures stop the others there, with nothing left half sent.
class CollectiveQueue {
 public:
  // Tells kinds of round apart in the roll call.
  enum class Round { kSums, kSumOfDoubles, kBroadcast, kGather, kMessages, kBarrier, kLeave };

  CollectiveQueue(const World& world, Connections connections, const Place& place,
                  const JoinOptions& options, std::atomic<uint8_t>& own_requests);
  CollectiveQueue(const CollectiveQueue&) = delete;
  CollectiveQueue& operator=(const CollectiveQueue&) = delete;
  // Leaves the job. During unwinding, that counts as a failure of this rank.
  ~CollectiveQueue();

  void UseCores(const CoreShare& cores);
  void UseReduceMethod(const ReduceOptions& options);
  // For rounds, and for settings while no sum is queued.
  Reducer& reducer() { return reducer_; }

  // Given a stack, the bucket gets the sum of all ranks' stacks, not of their buckets.
  void QueueSum(std::span<float> bucket, int64_t begin,
                const std::optional<ShardStack>& stack = std::nullopt);
  bool has_queued_sums() const { return buckets_sequence_.has_value(); }
  bool has_given_up() const { return protocol_.announced(); }
  void RunSums();
  // Runs the queued sums, then `collective`, which moves `count` elements.
  void Run(Round round, size_t count, const std::function<void(Communicator&)>& collective);

  // See Team::TakeRequests.
  uint8_t TakeRequests();

  // Runs the queued sums, then `operation`: a call of NCCL's, which has no roll call.
  void Issue(const std::function<void()>& operation);
  // See Exchange::FlagLossIn.
  void FlagLossIn(int32_t* flag) { protocol_.FlagLossIn(flag); }
  // Keeps `communicator`, to abort it if the job fails and else to close it on leaving.
  NcclCommunicator& Adopt(std::unique_ptr<NcclCommunicator> communicator);

  // These two serve waits outside rounds. They give up and throw if a rank has failed or is lost.
  void CheckPeers();
  // After a fault of a library's, which may be only the echo of that: it waits a moment for news.
  void SuspectPeers();

  // Tells the others that the job is over, and ends the sums. Only the first call counts.
  void GiveUp(bool failed_here) noexcept;
  Team::Verdict AgreeOnFailure(bool failed_here);

 private:
  void SumBucket(const BucketLine::Bucket& bucket);
  // Either thread may be in these two.
  void RunRound(std::optional<RandomStream> signature, const std::function<void()>& body);
  void CallRoll(RandomStream signature);
  void GiveUpIfThrows(const std::function<void()>& body);
  bool LeaveInOrder();
  void CloseNccl();

  std::chrono::milliseconds patience_;
  bool has_other_hosts_;
  std::unique_ptr<Rendezvous> rendezvous_;
  std::shared_ptr<Communicator> communicator_;
  FailureProtocol protocol_;
  Reducer reducer_;
  std::unique_ptr<NcclCommunicator> nccl_;

  OrderedQueue order_;
  std::optional<int64_t> buckets_sequence_;  // Their place in the order, which the first reserves.
  bool overlaps_ = false;
  RandomStream sums_signature_{0};  // Of the method, and of the sizes of all buckets so far.
  HostBoard::Pair roll_call_{};
  std::atomic<uint8_t>& own_requests_;
  std::optional<uint8_t>
      requests_;  // Of all ranks, if there was a roll call since they were taken.
  std::atomic<int64_t> finished_rounds_ = 0;
  bool tidy_ = true;  // No transfer is left that points to memory which may be gone.
  std::optional<Team::Verdict> verdict_;
  BucketLine line_;
};

}  // namespace doppio
