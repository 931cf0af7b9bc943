// A client of the TCPStore that torchrun serves. The protocol is private to PyTorch, so a test
// holds it against the real torchrun.
#include <fmt/core.h>
#include <glog/logging.h>

#include <cstdint>
#include <thread>

#include "base/error.h"
#include "comm/join/master.h"
#include "comm/join/rendezvous.h"
#include "comm/join/wording.h"
#include "comm/pack.h"

namespace doppio {
namespace {

enum class Operation : uint8_t { kValidate = 0, kSet = 1, kGet = 3, kCheck = 5, kWait = 6 };
constexpr uint32_t kValidationMagic = 0x3C85F7CE;

std::string Counted(const std::string& text) { return Pack<uint64_t>(text.size()) + text; }

// In one write: the server hangs up on a request that arrives in parts.
void Request(const Socket& socket, Operation operation, const std::string& arguments,
             Deadline deadline) {
  const std::string request = Pack(operation) + arguments;
  socket.Send(std::as_bytes(std::span(request)), deadline);
}

class TorchRendezvous final : public Rendezvous {
 public:
  explicit TorchRendezvous(const Meeting& meeting)
      : meeting_(meeting), socket_(ReachMaster(meeting, [](const Socket& socket, Deadline limit) {
          Request(socket, Operation::kValidate, Pack(kValidationMagic), limit);
        })) {}

  std::vector<std::string> Gather(const std::string& text) override {
    ++turn_;
    std::vector<std::string> texts;
    Talk([&] {
      if (meeting_.world.rank != 0) {
        Set(meeting_.world.rank, text);
        return;
      }
      AwaitAll();
      texts = {text};
      for (int rank = 1; rank < meeting_.world.size; ++rank) texts.push_back(Get(rank));
    });
    return texts;
  }

  std::string Scatter(const std::vector<std::string>& texts) override {
    ++turn_;
    const World& world = meeting_.world;
    std::string text;
    Talk([&] {
      if (world.rank != 0) {
        Ask(Operation::kWait, world.rank);
        text = Get(world.rank);
        return;
      }
      for (int rank = 1; rank < world.size; ++rank) Set(rank, texts[rank]);
      text = texts[0];
    });
    return text;
  }

  std::string routed_ip() const override { return RoutedIp(socket_); }
  void Settle(const std::string& /*ip*/) override { socket_ = Socket(); }

 private:
  std::string place() const { return "torchrun's store at " + Describe(meeting_.world.master); }

  void Talk(const std::function<void()>& talk) {
    deadline_ = After(meeting_.reply_timeout());
    try {
      talk();
    } catch (const SocketError& error) {
      if (error.Is(std::errc::timed_out) && meeting_.world.rank != 0) {
        throw NeverCame({0}, meeting_.world, place(), meeting_.timeout);
      }
      throw Error("", fmt::format("{} failed: {}", place(), error.what()),
                  "see what torchrun printed on that host");
    }
  }

  // The store outlives a restart, which the job's id tells apart.
  std::string KeyOf(int rank) const {
    return Counted(fmt::format("/doppio/{}/{}/{}", meeting_.world.master.job_id, turn_, rank));
  }

  void Set(int rank, const std::string& text) {
    Request(socket_, Operation::kSet, KeyOf(rank) + Counted(text), deadline_);
  }

  std::string Get(int rank) {
    Request(socket_, Operation::kGet, KeyOf(rank), deadline_);
    return socket_.ReceiveText(deadline_);
  }

  // Whether the key is there.
  bool Ask(Operation operation, int rank) {
    Request(socket_, operation, Pack<uint64_t>(1) + KeyOf(rank), deadline_);
    uint8_t absent = 0;
    socket_.Receive(BytesOf(absent), deadline_);
    return absent == 0;
  }

  // Polls, because a wait of the store's cannot be broken off to ask who is missing.
  void AwaitAll() {
    const Deadline deadline = After(meeting_.timeout);
    std::vector<int> missing;
    for (int rank = 1; rank < meeting_.world.size; ++rank) missing.push_back(rank);
    for (WaitNotice notice;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      std::erase_if(missing, [this](int rank) { return Ask(Operation::kCheck, rank); });
      if (missing.empty()) return;
      if (MillisecondsUntil(deadline) == 0) {
        throw NeverCame(missing, meeting_.world, place(), meeting_.timeout);
      }
      LOG_IF(INFO, notice.IsDue()) << "Waiting for " << ListRanks(missing) << " in " << place();
    }
  }

  Meeting meeting_;
  Socket socket_;
  Deadline deadline_;  // Of the current turn.
  int turn_ = 0;
};

}  // namespace

std::unique_ptr<Rendezvous> MeetInTorchStore(const Meeting& meeting) {
  return std::make_unique<TorchRendezvous>(meeting);
}

}  // namespace doppio
