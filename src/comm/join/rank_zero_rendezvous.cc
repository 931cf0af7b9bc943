// The rendezvous that rank 0 serves: each other rank has one connection to it.
#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "base/error.h"
#include "comm/join/master.h"
#include "comm/join/rendezvous.h"
#include "comm/join/wording.h"
#include "comm/net/doorman.h"
#include "world/launch_plan.h"

namespace doppio {
namespace {

constexpr const char* kOwnPortFix = "give each job on a machine a port of its own";

Error BrokeOff(const std::string& who, const SocketError& error) {
  return {"", fmt::format("{} broke off while the job was forming: {}", who, error.what()),
          "see what that rank printed"};
}

// Where rank 0 listens. An empty ip, for all interfaces, if the address does not tell which.
Endpoint ListeningPlace(const World& world) {
  const Master& master = world.master;
  if (IsOneNode(world)) return {"127.0.0.1", master.port};
  try {
    const Endpoint first = Resolve(master.address, master.port).front();
    // Many hosts find their own name on the loopback, while others know it by its real address.
    const bool misleads = first.is_loopback() && first.ip != master.address &&
                          !master.address.starts_with("localhost");
    if (!misleads) return first;
  } catch (const SocketError& error) {
    LOG(WARNING) << fmt::format("{}={}: {}; rank 0 listens on all interfaces meanwhile",
                                master.address_setting, master.address, error.what());
  }
  return {"", master.port};
}

class Server final : public Rendezvous {
 public:
  explicit Server(const Meeting& meeting)
      : meeting_(meeting), place_(ListeningPlace(meeting.world)), sockets_(meeting.world.size) {
    const Master& master = meeting.world.master;
    try {
      Listen();
    } catch (const SocketError& error) {
      throw Error(master.port_setting,
                  fmt::format("rank 0 cannot listen on port {}: {}", master.port, error.what()),
                  error.Is(std::errc::address_in_use) ? kOwnPortFix : "choose a port above 1023");
    }
  }

  ~Server() override {
    if (!keeper_.joinable()) return;
    doorman_->Dismiss();
    keeper_.join();
  }

  std::vector<std::string> Gather(const std::string& text) override {
    std::vector<std::string> texts = {text};
    try {
      if (!std::exchange(has_waited_, true)) AdmitAll();
      const Deadline deadline = After(meeting_.timeout);
      while (texts.size() < sockets_.size()) {
        texts.push_back(sockets_[texts.size()].ReceiveText(deadline));
      }
    } catch (const SocketError& error) {
      throw BrokeOff(fmt::format("rank {}", texts.size()), error);
    }
    return texts;
  }

  std::string Scatter(const std::vector<std::string>& texts) override {
    const Deadline deadline = After(meeting_.timeout);
    for (size_t rank = 1; rank < sockets_.size(); ++rank) {
      try {
        if (sockets_[rank].is_open()) sockets_[rank].SendText(texts[rank], deadline);
      } catch (const SocketError&) {
        continue;  // The next Gather or the lifeline names it.
      }
    }
    return texts[0];
  }

  std::string routed_ip() const override { return place_.is_loopback() ? "" : place_.ip; }

  // The port stays ours, so that a second job with the same one is refused.
  void Settle(const std::string& ip) override {
    sockets_.clear();
    try {
      if (place_.ip.empty()) doorman_.emplace(Endpoint{ip, place_.port}, meeting_.key());
    } catch (const SocketError&) {
      return;
    }
    keeper_ = std::thread([this] {
      try {
        doorman_->Admit(Deadline::max(), [](const Visitor&) { return Answer::kJobRunning; });
      } catch (const SocketError& error) {
        LOG(WARNING) << "Rank 0 no longer answers at its port: " << error.what();
      }
    });
  }

 private:
  void Listen() {
    try {
      doorman_.emplace(place_, meeting_.key());
    } catch (const SocketError& error) {
      if (!error.Is(std::errc::address_not_available)) throw;
      // It may be a service's address, which forwards to one of ours.
      LOG(WARNING) << fmt::format("{} is no address of {}; rank 0 listens on all interfaces",
                                  Describe(meeting_.world.master), meeting_.world.host);
      place_.ip.clear();
      doorman_.emplace(place_, meeting_.key());
    }
  }

  // A rank that has gone again may come once more.
  bool HasCome(int rank) const {
    return rank == 0 || (sockets_[rank].is_open() && !sockets_[rank].PeerHasClosed());
  }

  std::vector<int> Missing() const {
    std::vector<int> missing;
    for (int rank = 0; rank < meeting_.world.size; ++rank) {
      if (!HasCome(rank)) missing.push_back(rank);
    }
    return missing;
  }

  Answer Judge(const Visitor& visitor) const {
    if (visitor.size != meeting_.world.size) return Answer::kWrongSize;
    const bool exists = visitor.rank >= 0 && visitor.rank < visitor.size;
    return exists && !HasCome(visitor.rank) ? Answer::kWelcome : Answer::kRankTaken;
  }

  void AdmitAll() {
    const World& world = meeting_.world;
    const Deadline deadline = After(meeting_.timeout);
    int refused = 0;
    const auto judge = [&](const Visitor& visitor) {
      const Answer answer = Judge(visitor);
      refused += answer == Answer::kWelcome ? 0 : 1;
      return answer;
    };
    WaitNotice notice;
    for (int admitted = 1; admitted < world.size || !Missing().empty();) {
      const Deadline limit = std::min(deadline, After(std::chrono::seconds(1)));
      if (std::optional<Doorman::Guest> guest = doorman_->Admit(limit, judge)) {
        sockets_[guest->visitor.rank] = std::move(guest->socket);
        ++admitted;
      } else if (MillisecondsUntil(deadline) == 0) {
        refused += doorman_->strangers();
        constexpr const char* kRemark =
            "; {} were turned away for another token, job or number of ranks, or a rank taken";
        throw NeverCame(Missing(), world, Describe(world.master), meeting_.timeout,
                        refused == 0 ? "" : fmt::format(fmt::runtime(kRemark), refused));
      } else if (notice.IsDue()) {
        LOG(INFO) << "Waiting for " << ListRanks(Missing()) << " at " << Describe(world.master);
      }
    }
  }

  Meeting meeting_;
  Endpoint place_;
  std::optional<Doorman> doorman_;
  std::vector<Socket> sockets_;  // By rank.
  bool has_waited_ = false;
  std::thread keeper_;
};

Error Refusal(Answer answer, const World& world) {
  const std::string& setting = world.master.port_setting;
  const std::string job = fmt::format("the job at {}", Describe(world.master));
  switch (answer) {
    case Answer::kJobRunning:
      return {setting, fmt::format("{} is already running without this process", job), kOwnPortFix};
    case Answer::kWrongSize:
      return {setting, fmt::format("{} does not have {} ranks, as this one has", job, world.size),
              fmt::format("give all ranks the same size, and {}", kOwnPortFix)};
    case Answer::kRankTaken:
      return {setting, fmt::format("{} already has a rank {}", job, world.rank),
              fmt::format("give each process its own rank, and {}", kOwnPortFix)};
    default:
      return {setting,
              fmt::format("{} turned rank {} away: it is another job, or has another "
                          "DOPPIO_JOB_TOKEN",
                          job, world.rank),
              fmt::format("give all ranks the same DOPPIO_JOB_TOKEN, and {}", kOwnPortFix)};
  }
}

class Client final : public Rendezvous {
 public:
  explicit Client(const Meeting& meeting) : meeting_(meeting) {
    const World& world = meeting.world;
    socket_ = ReachMaster(meeting, [&](const Socket& socket, Deadline deadline) {
      const Answer answer = Knock(socket, meeting.key(), {world.rank, world.size}, deadline);
      if (answer == Answer::kWelcome) return;
      const bool may_pass = answer == Answer::kJobRunning || answer == Answer::kRankTaken;
      if (may_pass && IsRestart(Environment::OfThisProcess())) {
        throw SocketError("the job's last start has not ended there");
      }
      throw Refusal(answer, world);
    });
  }

  std::vector<std::string> Gather(const std::string& text) override {
    Talk([&] { socket_.SendText(text, After(meeting_.timeout)); });
    return {};
  }

  std::string Scatter(const std::vector<std::string>& /*texts*/) override {
    std::string text;
    Talk([&] { text = socket_.ReceiveText(After(meeting_.reply_timeout())); });
    return text;
  }

  std::string routed_ip() const override { return RoutedIp(socket_); }
  void Settle(const std::string& /*ip*/) override { socket_ = Socket(); }

 private:
  void Talk(const std::function<void()>& talk) const {
    try {
      talk();
    } catch (const SocketError& error) {
      throw BrokeOff("rank 0 at " + Describe(meeting_.world.master), error);
    }
  }

  Meeting meeting_;
  Socket socket_;
};

}  // namespace

std::unique_ptr<Rendezvous> MeetAtRankZero(const Meeting& meeting) {
  if (meeting.world.rank == 0) return std::make_unique<Server>(meeting);
  return std::make_unique<Client>(meeting);
}

}  // namespace doppio
