// What ZeroMQ's transport promises beyond moving bytes: who gets in, and how it fails.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <future>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "comm/transport/zeromq/zeromq_communicator.h"
#include "comm/transport/zeromq/zeromq_port.h"
#include "support/expect_error.h"

namespace doppio {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Port : public testing::Test {
 protected:
  // Returns whether a client gets in. One without a user tries no mechanism at all.
  bool LetsIn(const std::string& user, const std::string& password) {
    ZeroMqSocket& client = clients_.emplace_back(context_, ZMQ_DEALER);
    client.Set(ZMQ_RECONNECT_IVL, -1);
    if (!user.empty()) client.Set(ZMQ_PLAIN_USERNAME, user);
    if (!user.empty()) client.Set(ZMQ_PLAIN_PASSWORD, password);
    // The monitor reports the end of the handshake, however that goes.
    const std::string events = "inproc://events" + std::to_string(clients_.size());
    zmq_socket_monitor(client.handle(), events.c_str(),
                       ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED);
    ZeroMqSocket monitor(context_, ZMQ_PAIR);
    monitor.Set(ZMQ_RCVTIMEO, 10);
    monitor.Connect(events);
    client.Connect("tcp://" + endpoint_.ToString());
    std::vector<ZeroMqFrame> event;
    while ((event = monitor.Receive()).empty()) port_->CheckPassword();
    zmq_socket_monitor(client.handle(), nullptr, 0);
    uint16_t kind = 0;
    event[0].bytes().copy(reinterpret_cast<char*>(&kind), sizeof kind);
    return kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
  }

  ZeroMqContext context_;
  ZeroMqSocket server_{context_, ZMQ_ROUTER};
  std::optional<ZeroMqPort> port_{std::in_place, context_, server_, "127.0.0.1"};
  Endpoint endpoint_ = port_->endpoint();
  std::vector<ZeroMqSocket> clients_;
};

TEST_F(Port, TakesEachPasswordOnceAndFromItsUserAlone) {
  const std::string password = port_->Invite("1");
  port_->Invite("2");
  EXPECT_FALSE(LetsIn("", ""));
  EXPECT_FALSE(LetsIn("1", "guess"));
  EXPECT_FALSE(LetsIn("2", password));
  EXPECT_FALSE(LetsIn("3", password));
  EXPECT_TRUE(LetsIn("1", password));
  EXPECT_FALSE(LetsIn("1", password));
}

TEST_F(Port, KeepsItsConnectionsButTakesNoNewOneOnceItIsGone) {
  ASSERT_TRUE(LetsIn("1", port_->Invite("1")));
  EXPECT_NO_THROW(Socket::Connect(endpoint_, After(60s)));
  port_.reset();
  EXPECT_THROW(Socket::Connect(endpoint_, After(300ms)), SocketError);
  ASSERT_TRUE(clients_[0].Send(std::array<std::string_view, 1>{"still here"}));
  EXPECT_EQ(server_.Receive().at(1).bytes(), "still here");
}

TEST_F(Port, TimesOutThoughSignalsComeMoreOften) {
  server_.Set(ZMQ_RCVTIMEO, 1000);
  const auto before = std::signal(SIGURG, [](int) {});
  const std::jthread interrupter([receiver = pthread_self()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) pthread_kill(receiver, SIGURG);
  });
  EXPECT_TRUE(server_.Receive().empty());
  std::signal(SIGURG, before);
}

class TwoRanks : public testing::Test {
 protected:
  TwoRanks() {
    int ends[2];
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    links_[0][1] = Socket(ends[0]);
    links_[1][0] = Socket(ends[1]);
  }

  std::unique_ptr<Communicator> Connect(int rank, std::chrono::milliseconds limit = 60s) {
    return ConnectOverZeroMq(rank, 2, "127.0.0.1", links_[rank], After(limit));
  }

  void ConnectBoth() {
    auto second = std::async(std::launch::async, [this] { return Connect(1); });
    ranks_ = {Connect(0), second.get()};
  }

  std::string FaultInReceiving(int rank, size_t bytes) {
    std::vector<std::byte> received(bytes);
    return test::ErrorOf(
        [&] { ranks_[rank]->WaitFor(ranks_[rank]->StartReceive(received, 1 - rank)); });
  }

  std::array<std::map<int, Socket>, 2> links_;
  std::array<std::unique_ptr<Communicator>, 2> ranks_;
};

TEST_F(TwoRanks, GiveUpOnAPeerThatNeverConnects) {
  EXPECT_THAT([&] { Connect(0, 100ms); },
              testing::ThrowsMessage<SocketError>(HasSubstr("rank 1 did not answer in time")));
}

// The rank that has accepted the connection learns of its end otherwise than the one that made it.
TEST_F(TwoRanks, NoticeABrokenConnectionFromEitherEnd) {
  for (const int survivor : {0, 1}) {
    ConnectBoth();
    ranks_[1 - survivor].reset();
    EXPECT_THAT(FaultInReceiving(survivor, 8), HasSubstr("has broken"));
  }
}

TEST_F(TwoRanks, RefuseATransferOfAnotherSize) {
  ConnectBoth();
  const std::vector<std::byte> sent(12);
  ranks_[0]->StartSend(sent, 1);
  EXPECT_THAT(FaultInReceiving(1, 8), HasSubstr("rank 0 sent 12 bytes where rank 1 expected 8"));
}

// It is longer than a peer's queue, and the sender's memory has gone by the time it is received.
TEST_F(TwoRanks, DeliverWhatARankSentBeforeItWasInterrupted) {
  ConnectBoth();
  std::vector<std::byte> expected(40'000'001);
  for (size_t i = 0; i < expected.size(); i += 1009) expected[i] = static_cast<std::byte>(i);
  {
    std::vector<std::byte> sent = expected;
    ranks_[0]->StartSend(sent, 1);
    ranks_[0]->WaitForTransfers();
    ranks_[0]->wait_policy().InterruptWith([](int /*awaited*/) { throw std::range_error("stop"); });
    EXPECT_THROW(ranks_[0]->WaitFor(ranks_[0]->StartReceive(sent, 1)), std::range_error);
  }
  std::vector<std::byte> received(expected.size());
  ranks_[1]->WaitFor(ranks_[1]->StartReceive(received, 0));
  EXPECT_TRUE(received == expected);
}

}  // namespace
}  // namespace doppio
