// What real ranks cannot be made to do on cue: fail in the midst of a transfer.
#include "comm/collective_queue.h"

#include <gtest/gtest.h>

#include <deque>
#include <stdexcept>

namespace doppio {
namespace {

using enum Note::Kind;
using Round = CollectiveQueue::Round;

// What rank 1's transport is told and has done.
struct Script {
  std::deque<Note> inbox;
  std::vector<Note::Kind> posted;
  int uses = 0;  // Calls that would have let transfers move.
};

// Its broadcast polls once and then succeeds.
class FakeTransport final : public Transport, public Communicator, public Mailbox {
 public:
  explicit FakeTransport(Script& script) : script_(script) {}

  Communicator& communicator() override { return *this; }
  Mailbox& mailbox() override { return *this; }
  void Close() override { ++script_.uses; }

  int rank() const override { return 1; }
  int size() const override { return 2; }
  void StartSend(std::span<const std::byte> /*bytes*/, int /*to*/) override {}
  void StartReceive(std::span<std::byte> /*bytes*/, int /*from*/) override {}
  void WaitForTransfers() override { throw std::runtime_error("the link is down"); }
  void Broadcast(std::span<std::byte> /*bytes*/) override { CheckForInterruption(); }
  void Reduce(std::span<float> /*values*/) override {}
  void AllReduce(std::span<float> /*values*/) override {}
  void AllReduce(std::span<double> /*values*/) override {}
  void AllMax(std::span<int64_t> /*values*/) override {}

  void Post(const Note& note, int /*to*/) override { script_.posted.push_back(note.kind); }
  std::optional<Note> Take() override {
    ++script_.uses;
    if (script_.inbox.empty()) return std::nullopt;
    const Note note = script_.inbox.front();
    script_.inbox.pop_front();
    return note;
  }

 private:
  Script& script_;
};

class BrokenRound : public testing::Test {
 protected:
  void Broadcast() {
    queue_->Run(Round::kBroadcast, 0, [](Communicator& link) { link.Broadcast({}); });
  }

  // The caller's memory is gone by now, so no transfer may move.
  void ExpectQuietEnd(bool failed_here) {
    const int uses = script_.uses;
    EXPECT_EQ(queue_->AgreeOnFailure(failed_here).report, failed_here);
    queue_.reset();
    EXPECT_EQ(script_.uses, uses);
    EXPECT_EQ(script_.posted, std::vector{failed_here ? kFailed : kStopped});
  }

  Script script_;
  std::unique_ptr<CollectiveQueue> queue_ =
      std::make_unique<CollectiveQueue>(std::make_unique<FakeTransport>(script_),
                                        World{.rank = 1, .size = 2}, std::chrono::seconds(1));
};

TEST_F(BrokenRound, IsTheFirstThatThePeerDidNotFinish) {
  script_.inbox = {{.kind = kStop, .value = 1}, {.kind = kVerdict, .value = 0}};
  Broadcast();
  EXPECT_THROW(Broadcast(), PeerFailure);
  ExpectQuietEnd(/*failed_here=*/false);
}

TEST_F(BrokenRound, IsAgreedOnBeforeItsErrorLeaves) {
  script_.inbox = {{.kind = kVerdict, .value = 1}};
  std::vector<float> bucket(3);
  queue_->QueueSum(bucket);
  EXPECT_THROW(queue_->RunSums(), std::runtime_error);
  ExpectQuietEnd(/*failed_here=*/true);
}

}  // namespace
}  // namespace doppio
