// `caffe doctor` on one host, and how it pairs hosts and judges their links.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "comm/liveness/link_survey.h"
#include "support/tiny_job.h"
#include "world/launch_plan.h"

namespace doppio::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::EndsWith;
using Pairs = std::set<std::pair<int, int>>;

TEST(Doctor, PairsAllHostsOnce) {
  for (int hosts = 1; hosts <= 17; ++hosts) {
    Pairs pairs;
    for (int round = 0; round < RoundsFor(hosts); ++round) {
      for (int host = 0; host < hosts; ++host) {
        const std::optional<int> partner = PartnerOf(host, round, hosts);
        if (!partner) continue;
        ASSERT_TRUE(*partner >= 0 && *partner < hosts && *partner != host);
        EXPECT_EQ(PartnerOf(*partner, round, hosts), host);
        EXPECT_TRUE(pairs.emplace(host, *partner).second);
      }
    }
    EXPECT_EQ(pairs.size(), hosts * (hosts - 1));
    EXPECT_LE(RoundsFor(hosts), hosts);
  }
}

TEST(Doctor, FindsOnlyLinksThatAreFarSlower) {
  const struct {
    const char* why;
    std::vector<Link> links;
    Pairs slow;
  } kCases[] = {
      {"nothing to compare with", {{0, 1, 1, 1}}, {}},
      {"a usual spread", {{0, 1, 1e-5, 90}, {0, 2, 3e-3, 100}, {1, 2, 1e-4, 30}}, {}},
      {"one pair", {{0, 1, 1e-4, 100}, {0, 2, 1e-4, 10}, {1, 2, 1e-4, 100}}, {{0, 2}}},
      {"one host, which is in most pairs",
       {{0, 1, 1e-4, 100}, {0, 2, 1e-4, 10}, {1, 2, 1e-4, 10}},
       {{0, 2}, {1, 2}}},
      {"a long way round", {{0, 1, 1e-4, 100}, {0, 2, 1e-4, 100}, {1, 2, 0.05, 100}}, {{1, 2}}},
  };
  for (const auto& [why, links, slow] : kCases) {
    Pairs found;
    for (const Link& link : links) {
      if (IsSlow(link, TypicalOf(links), 4)) found.emplace(link.one, link.other);
      EXPECT_FALSE(IsSlow(link, TypicalOf(links), 0));
    }
    EXPECT_EQ(found, slow) << why;
  }
}

TEST(Doctor, ListsTheRanksAndChecksASum) {
  const TempDir folder;
  for (const std::string& start :
       {Mpirun(3) + Tool("caffe"), Tool("caffe") + " launch --nproc_per_node=3"}) {
    const auto [status, log] = RunShell(folder.path(), start + " doctor --megabytes=1");
    EXPECT_EQ(status, 0);
    EXPECT_THAT(log, ContainsRegex("rank +host +interface +address +library +version +GPUs +device"
                                   "\n0 [^\n]*CPU[^\n]*\n1 [^\n]*\n2 "));
    EXPECT_THAT(log, ContainsRegex("All-reduce of 1 MB by .*: [0-9.]+ ms, within one host\n"));
    EXPECT_EQ(CountOf(log, "net health status: Success\n"), 1);
  }
  EXPECT_THAT(RunShell(folder.path(), Tool("caffe") + " doctor").output,
              EndsWith("net health status: Success\n"));
}

TEST(Doctor, FindsAFaultIfARankNeverComes) {
  const TempDir folder;
  const auto [status, log] = RunShell(
      folder.path(), fmt::format("{} launch --nnodes=2 --master_port={} doctor --connect_timeout=1",
                                 Tool("caffe"), FreePort()));
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, ContainsRegex("net health status: Fault\n.*rank 1 of 2 never came"));
}

}  // namespace
}  // namespace doppio::test
