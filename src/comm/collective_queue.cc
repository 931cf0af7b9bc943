#include "comm/collective_queue.h"

#include <glog/logging.h>

#include <exception>
#include <thread>
#include <utility>

#include "base/error.h"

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
      transport_(std::move(transport)),
      protocol_(transport_->mailbox(), world, patience),
      reducer_(MakeReducer(method_, world, transport_->communicator())) {
  transport_->communicator().InterruptWaitsWith([this] {
    if (protocol_.MustStop(finished_rounds_)) throw PeerFailure();
  });
}

CollectiveQueue::~CollectiveQueue() {
  if (!verdict_ && std::uncaught_exceptions() == 0 && LeaveInOrder()) {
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
  CallRoll(signature);
  try {
    body();
  } catch (const PeerFailure&) {
    Abandon(/*failed_here=*/false);
    throw;
  } catch (...) {
    Abandon(/*failed_here=*/true);
    throw;
  }
  ++finished_rounds_;
}

void CollectiveQueue::UseReduceMethod(ReduceMethod method) {
  RunSums();
  reducer_ = MakeReducer(method, world_, transport_->communicator());
  method_ = method;
}

void CollectiveQueue::RunSums() {
  if (buckets_.empty()) return;
  RandomStream signature = SignatureOf(Round::kSums).Fork(static_cast<uint64_t>(method_));
  for (const std::span<float> bucket : buckets_) signature = signature.Fork(bucket.size());
  RunRound(signature, [this] { reducer_->Sum(buckets_); });
  buckets_.clear();
}

void CollectiveQueue::Run(Round round, size_t count,
                          const std::function<void(Communicator&)>& collective) {
  RunSums();
  RunRound(SignatureOf(round).Fork(count), [&] { collective(transport_->communicator()); });
}

Team::Verdict CollectiveQueue::AgreeOnFailure(bool failed_here) {
  if (!verdict_) verdict_ = protocol_.Agree(failed_here, finished_rounds_);
  return *verdict_;
}

// Returns once all ranks have entered this round. Ranks that mean different rounds would hang or
// mix up their data, so it compares the largest signature with the smallest.
void CollectiveQueue::CallRoll(RandomStream signature) {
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

// False if other ranks have failed or still expect collectives; they report that.
bool CollectiveQueue::LeaveInOrder() {
  try {
    CallRoll(SignatureOf(Round::kLeave));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace doppio
