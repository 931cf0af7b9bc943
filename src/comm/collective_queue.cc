#include "comm/collective_queue.h"

#include <glog/logging.h>

#include <exception>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/trace.h"
#include "comm/backoff.h"

namespace doppio {
namespace {

// How long a rank that can no longer listen gives the reporting rank to print.
constexpr std::chrono::seconds kTimeToReport{1};

// Forking a random stream serves as a hash.
RandomStream SignatureOf(CollectiveQueue::Round round) {
  return RandomStream(static_cast<uint64_t>(round));
}

}  // namespace

CollectiveQueue::CollectiveQueue(std::unique_ptr<Transport> transport, const World& world,
                                 std::chrono::milliseconds patience)
    : world_(world),
      patience_(patience),
      transport_(std::move(transport)),
      protocol_(transport_->mailbox(), world, patience),
      reducer_(MakeReducer(method_, world, transport_->communicator())) {
  transport_->communicator().InterruptWaitsWith([this] {
    if (protocol_.MustStop(finished_rounds_)) throw PeerFailure();
  });
}

CollectiveQueue::~CollectiveQueue() {
  if (!protocol_.announced() && std::uncaught_exceptions() == 0 && LeaveInOrder()) {
    if (nccl_) CloseNccl();
    transport_->Close();
    return;
  }
  const Team::Verdict verdict = AgreeOnFailure(std::uncaught_exceptions() > 0);
  if (abandoned_) {
    if (!verdict.report) std::this_thread::sleep_for(kTimeToReport);
  } else if (protocol_.WaitToLeave()) {
    transport_->Close();
  }
}

template <typename Body>
void CollectiveQueue::RunRound(RandomStream signature, Body body) {
  CHECK(!verdict_) << "a collective after the job has failed";
  bool transferring = false;
  const auto end_job = [&](bool failed_here) {
    GiveUp(failed_here);
    if (transferring) Abandon(failed_here);
  };
  try {
    CallRoll(signature);
    transferring = true;
    const TraceSpan span(Track::kCommunication, "Exchange");
    body();
  } catch (const PeerFailure&) {
    end_job(/*failed_here=*/false);
    throw;
  } catch (...) {
    end_job(/*failed_here=*/true);
    throw;
  }
  ++finished_rounds_;
}

void CollectiveQueue::UseReduceMethod(ReduceMethod method) {
  RunSums();
  reducer_ = MakeReducer(method, world_, transport_->communicator());
  method_ = method;
}

void CollectiveQueue::QueueSum(std::span<float> bucket) {
  if (buckets_.empty()) buckets_sequence_ = order_.Reserve();
  buckets_.push_back(bucket);
}

void CollectiveQueue::RunSums() {
  if (buckets_.empty()) return;
  RandomStream signature = SignatureOf(Round::kSums).Fork(static_cast<uint64_t>(method_));
  for (const std::span<float> bucket : buckets_) signature = signature.Fork(bucket.size());
  order_.MarkReady(buckets_sequence_, [this, signature] {
    RunRound(signature, [this] { reducer_->Sum(buckets_); });
    buckets_.clear();
  });
}

void CollectiveQueue::Run(Round round, size_t count,
                          const std::function<void(Communicator&)>& collective) {
  order_.MarkReady(order_.Reserve(), [&] {
    RunRound(SignatureOf(round).Fork(count), [&] { collective(transport_->communicator()); });
  });
  RunSums();  // If any are queued, the collective has been waiting behind them.
}

void CollectiveQueue::Issue(const std::function<void()>& operation) {
  CheckPeers();
  order_.MarkReady(order_.Reserve(), operation);
  RunSums();
}

NcclCommunicator& CollectiveQueue::Adopt(std::unique_ptr<NcclCommunicator> communicator) {
  CHECK(!nccl_);
  nccl_ = std::move(communicator);
  return *nccl_;
}

void CollectiveQueue::CheckPeers() {
  if (protocol_.announced() || protocol_.MustStop(finished_rounds_)) StopForPeer();
}

std::vector<int> CollectiveQueue::FindLostRanks(std::chrono::milliseconds limit) {
  std::optional<std::vector<int>> lost = protocol_.FindLostRanks(limit, finished_rounds_);
  if (!lost) StopForPeer();
  return *std::move(lost);
}

void CollectiveQueue::GiveUp(bool failed_here) noexcept {
  // In this order, since an abort may wait for the other ranks to abort too.
  protocol_.Announce(failed_here, finished_rounds_);
  if (nccl_) nccl_->Abort();
}

Team::Verdict CollectiveQueue::AgreeOnFailure(bool failed_here) {
  GiveUp(failed_here);
  if (!verdict_) verdict_ = protocol_.Agree(failed_here, finished_rounds_);
  return *verdict_;
}

// Returns once all ranks have entered this round. Ranks that mean different rounds would hang or
// mix up their data, so it compares the largest signature with the smallest.
void CollectiveQueue::CallRoll(RandomStream signature) {
  const TraceSpan span(Track::kCommunication, "Wait for ranks");
  const auto own = static_cast<int64_t>(signature.Bits(0) >> 1);
  roll_call_ = {own, -own};
  transport_->communicator().AllMax(roll_call_);
  if (roll_call_[0] == -roll_call_[1]) return;
  ++finished_rounds_;  // So that all ranks finish the roll call, and find the fault themselves.
  throw Error("", "the ranks are out of step: they tried to exchange different things",
              "give every rank the same program, flags, solver and net");
}

void CollectiveQueue::Abandon(bool failed_here) {
  AgreeOnFailure(failed_here);
  abandoned_ = true;
}

void CollectiveQueue::StopForPeer() {
  GiveUp(/*failed_here=*/false);
  throw PeerFailure();
}

// False if other ranks have failed or still expect collectives; they report that.
bool CollectiveQueue::LeaveInOrder() {
  try {
    CallRoll(SignatureOf(Round::kLeave));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

// All ranks have finished their work by now, so trouble here does not fail the job.
void CollectiveQueue::CloseNccl() {
  try {
    nccl_->StartClosing();
    Backoff backoff(/*oversubscribed=*/true);
    while (!nccl_->Poll() && backoff.waited() < patience_) backoff.Pause();
  } catch (const NcclFailure& failure) {
    LOG(WARNING) << "NCCL failed in " << failure.what();
  }
  nccl_.reset();
}

}  // namespace doppio
