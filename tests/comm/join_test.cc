// The parts of forming a job that need no second process.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "comm/join/addresses.h"
#include "comm/join/messages.h"
#include "comm/transport/listener.h"
#include "comm/transport/mpi/tcp_interfaces.h"
#include "support/expect_error.h"
#include "world/wording.h"

namespace doppio {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

std::string Chosen(const std::vector<HostNetwork>& hosts) {
  std::string ips;
  for (const Interface& address : ChooseAddresses(hosts)) ips += address.ip + " ";
  return ips;
}

TEST(Addresses, AreThoseThatReachTheOtherHosts) {
  const Interface lo{"lo", "127.0.0.1", "127"};
  const Interface bridge{"docker0", "172.17.0.1", "172.17"};
  HostNetwork a{"a", "A", {lo, bridge, {"wan", "192.0.2.1", "192"}, {"eth0", "10.0.0.1", "10"}}};
  HostNetwork b{"b", "B", {lo, bridge, {"eth0", "10.0.0.2", "10"}}};
  EXPECT_EQ(Chosen({a, a}), "127.0.0.1 127.0.0.1 ");
  EXPECT_EQ(Chosen({a, b}), "10.0.0.1 10.0.0.2 ");

  a.interfaces.push_back({"ib0", "11.0.0.1", "11"});
  b.interfaces.push_back({"ib0", "11.0.0.2", "11"});
  b.routed_ip = "11.0.0.2";
  EXPECT_EQ(Chosen({a, b}), "11.0.0.1 11.0.0.2 ");

  b.interfaces = {lo, bridge};
  EXPECT_THAT(test::ErrorOf([&] { return Chosen({a, b}); }), HasSubstr("b has no address"));
}

TEST(TcpInterfaces, AreNeverSetBothWays) {
  const TcpInterfaces usual{.exclude = kDefaultTcpExclusion};
  const TcpInterfaces includes{"ib0", kDefaultTcpExclusion};
  const TcpInterfaces excludes{.exclude = "lo,ib0"};
  const auto choose = [](const TcpInterfaces& site, const char* wanted) {
    return ChooseTcpInterfaces(site, wanted, {"lo", "eth1", "eth10", "ib0"});
  };
  EXPECT_THAT(choose(usual, "").exclude, HasSubstr("docker0"));
  EXPECT_EQ(choose(includes, ""), TcpInterfaces());
  EXPECT_EQ(choose(excludes, ""), TcpInterfaces());
  EXPECT_EQ(choose(includes, "eth1"), TcpInterfaces({.include = "eth1"}));
  EXPECT_EQ(choose(excludes, "ib0"), TcpInterfaces({.exclude = "eth1,eth10,lo,sppp"}));
  EXPECT_EQ(choose(usual, "eth10"), TcpInterfaces({.include = "eth10"}));
  EXPECT_THAT(test::ErrorOf([&] { return choose(excludes, "eth10"); }),
              HasSubstr("cannot leave out eth1 and keep eth10"));
}

TEST(Listener, AdmitsOnlyWhoHoldsTheKeyWhateverElseComes) {
  Listener listener({"127.0.0.1", 0}, "key");
  auto admitted = std::async(std::launch::async, [&] {
    return listener.Accept(After(60s), [](const PeerIdentity& identity) {
      return identity.size == 4 ? Admission::kAccepted : Admission::kWrongSize;
    });
  });
  const auto connect = [&] { return Socket::Connect({"127.0.0.1", listener.port()}, After(60s)); };
  std::vector<Socket> strays(400);
  std::ranges::generate(strays, connect);
  const std::string garbage(1000, 'x');
  strays[399].Send(std::as_bytes(std::span(garbage)), After(60s));
  strays[398].Send(std::as_bytes(std::span(garbage)).first(5), After(60s));

  EXPECT_EQ(Authenticate(connect(), "other", {1, 4}, After(60s)), Admission::kNotOfThisJob);
  EXPECT_EQ(Authenticate(connect(), "key", {1, 5}, After(60s)), Admission::kWrongSize);
  EXPECT_EQ(Authenticate(connect(), "key", {3, 4}, After(60s)), Admission::kAccepted);
  EXPECT_EQ(admitted.get()->identity.rank, 3);
  EXPECT_EQ(listener.wrong_keys(), 2);
  EXPECT_TRUE(strays[0].PeerHasClosed()) << "the oldest makes way";
}

TEST(ControlMessages, CarryTextsThatAreNotUtf8) {
  const std::vector<std::string> texts = {"", std::string(3, '\0'), "\xff \"a\"\n"};
  EXPECT_EQ(ParseTexts(SerializeTexts(texts)), texts);
}

TEST(ControlMessages, RefuseOneThatIsCutShort) {
  const std::string text = ToMessage(RankInfo{.switches = {"top"}}).SerializeAsString();
  EXPECT_EQ(FromMessage(ParseControl<control::RankInfo>(text)).switches.at(0), "top");
  EXPECT_THAT(
      test::ErrorOf([&] { ParseControl<control::RankInfo>(text.substr(0, text.size() - 1)); }),
      HasSubstr("a message that this one cannot read"));
}

TEST(ListRanks, JoinsRunsAndStaysShort) {
  EXPECT_EQ(ListRanks({3}), "rank 3");
  EXPECT_EQ(ListRanks({0, 1, 2, 5, 7, 8}), "ranks 0-2, 5, 7, 8");
  EXPECT_EQ(ListRanks({0, 2, 4, 6, 8, 10, 12, 14, 16, 17}),
            "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 2 more");
}

}  // namespace
}  // namespace doppio
