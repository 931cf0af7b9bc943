#include "world/route.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/random.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "world/host_list.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

// For each switch's uplink, how many of the ring's hops have just one end below it.
int CrossingsByLink(const std::vector<SwitchPath>& hosts, const std::vector<int>& order) {
  std::set<SwitchPath> switches;
  for (SwitchPath path : hosts) {
    for (; !path.empty(); path.pop_back()) switches.insert(path);
  }
  int crossings = 0;
  for (const SwitchPath& top : switches) {
    const auto below = [&](size_t place) {
      const SwitchPath& path = hosts[order[place % order.size()]];
      return path.size() >= top.size() && std::equal(top.begin(), top.end(), path.begin());
    };
    for (size_t i = 0; i < order.size(); ++i) crossings += below(i) != below(i + 1) ? 1 : 0;
  }
  return crossings;
}

TEST(PlanRoute, CrossesAsSeldomAsTheBestOfAllRings) {
  const RandomStream random(1);
  uint64_t draws = 0;
  for (int trial = 0; trial < 150; ++trial) {
    // Trees of uneven depth, in which names repeat under different parents.
    std::vector<SwitchPath> hosts(1 + trial % 7);
    for (SwitchPath& path : hosts) {
      path.resize(random.Below(draws++, 4));
      for (std::string& name : path) name = std::to_string(random.Below(draws++, 2));
    }
    std::vector<int> order(hosts.size());
    std::iota(order.begin(), order.end(), 0);
    const std::vector<int> planned = PlanRoute(hosts);
    ASSERT_TRUE(std::ranges::is_permutation(planned, order));
    EXPECT_EQ(planned[0], 0);
    EXPECT_EQ(CountCrossings(hosts, order), CrossingsByLink(hosts, order));
    int best = CountCrossings(hosts, order);
    while (std::next_permutation(order.begin() + 1, order.end())) {
      best = std::min(best, CountCrossings(hosts, order));
    }
    EXPECT_EQ(CrossingsByLink(hosts, planned), best) << fmt::format("{}", hosts);
  }
}

TEST(PlanRoute, KeepsTheOrderWhereItCan) {
  const SwitchPath left = {"top", "z"};
  const SwitchPath right = {"top", "a"};
  const std::vector<SwitchPath> interleaved = {left, right, left, right, left, right};
  EXPECT_THAT(PlanRoute(interleaved), ElementsAre(0, 2, 4, 1, 3, 5));
  EXPECT_EQ(CountCrossings(interleaved, {0, 1, 2, 3, 4, 5}), 12);
  EXPECT_EQ(CountCrossings(interleaved, PlanRoute(interleaved)), 4);
  EXPECT_THAT(PlanRoute({left, left, right}), ElementsAre(0, 1, 2));
  EXPECT_THAT(PlanRoute({{}, {}, {}}), ElementsAre(0, 1, 2));
  EXPECT_THAT(PlanRoute({}), ElementsAre());
}

TEST(HostList, ExpandsAsSlurmDoes) {
  const auto expand = [](const char* list) {
    return fmt::format("{}", fmt::join(ExpandHostList(list, ""), " "));
  };
  EXPECT_EQ(expand("b,a"), "b a");
  EXPECT_EQ(expand("n[8-10]"), "n8 n9 n10");
  EXPECT_EQ(expand("n[008-010,7],m"), "n008 n009 n010 n7 m");
  EXPECT_EQ(expand("r[1-2]-n[0-1].ib"), "r1-n0.ib r1-n1.ib r2-n0.ib r2-n1.ib");
  for (const char* list : {"", ",", "n[", "n]", "n[]", "n[3-1]", "n[a-c]", "n[1-]", "n[-1]",
                           "n[[1]]", "n[0-2147483647]", "n[0-2000]-[0-2000]"}) {
    EXPECT_THAT(test::ErrorOf([&] { return ExpandHostList(list, "here"); }),
                HasSubstr(fmt::format("here: error: \"{}\" is not a list", list)));
  }
}

std::string PathsOf(const std::string& text, const Names& hosts) {
  const test::TempDir dir;
  Names paths;
  for (const SwitchPath& path : ReadSwitchPaths(dir.Write("t.conf", text), hosts)) {
    paths.push_back(fmt::format("{}", fmt::join(path, "/")));
  }
  return fmt::format("{}", fmt::join(paths, " "));
}

TEST(TopologyFile, GivesEachHostsSwitches) {
  const struct {
    const char* why;
    const char* text;
  } kCases[] = {
      {"plain", "SwitchName=s0 Nodes=n[0-1]\nSwitchName=s1 Nodes=n2\nSwitchName=t Switches=s[0-1]"},
      {"top first, with comments, any case, quotes, blanks, a BOM and CRLF",
       "\xEF\xBB\xBF# Hall 2\r\n\r\nswitchname=t SWITCHES=s0,s1 LinkSpeed=100 # core\r\n"
       "\tNodes = \"n0,N1\"\tSwitchName= s0\r\nSwitchName=s1 Nodes=n2\r\n"},
      {"continued lines",
       "SwitchName=s0 \\\n Nodes=n0,\\\nn1\nSwitchName=s1 Nodes=n2\nSwitchName=t Switches=s0,s1\\"},
      {"a fat tree, and a host on two switches",
       "SwitchName=s0 Nodes=n[0-1]\nSwitchName=s1 Nodes=n[1-2]\nSwitchName=t Switches=s[0-1]\n"
       "SwitchName=u Switches=s1,s0\n"},
      {"scontrol show topology",
       "SwitchName=t Level=1 LinkSpeed=1 Nodes=n[0-2] Switches=s[0-1]\n"
       "SwitchName=s0 Level=0 LinkSpeed=1 Nodes=n[0-1]\nSwitchName=s1 Level=0 Nodes=n2\n"},
  };
  for (const auto& [why, text] : kCases) {
    EXPECT_EQ(PathsOf(text, {"n2", "n0", "n1"}), "t/s1 t/s0 t/s0") << why;
  }
}

TEST(TopologyFile, MatchesFullAndShortNames) {
  const std::string text = "SwitchName=x Nodes=a,b.one,c.one,10.0.0.1\nSwitchName=y Nodes=c.two";
  EXPECT_EQ(PathsOf(text, {"A.example.org", "b", "c.two", "c.one", "10.0.0.1"}), "x x y x x");
  const auto error = [&](const char* host) {
    return test::ErrorOf([&] { return PathsOf(text, {host}); });
  };
  EXPECT_THAT(error("c"), HasSubstr("t.conf: error: host c could be c.one or c.two"));
  EXPECT_THAT(error("b.two"), HasSubstr("t.conf: error: no switch lists host b.two"));
  EXPECT_THAT(error("10.0.0.2"), HasSubstr("no switch lists host 10.0.0.2"));
}

TEST(TopologyFile, RefusesWithTheLine) {
  const struct {
    const char* second_line;
    const char* message;
  } kCases[] = {
      {"SwitchName=s Nodes=b", "switch s is already defined at "},
      {"SwitchName=t Switches=S", "no line defines switch S"},
      {"SwitchName=t Switches=s,t", "switch t is below itself: t > t"},
      {"SwitchName=t Switches=u\nSwitchName=u Switches=s,t", "switch t is below itself: t > u > t"},
      {"SwitchName=t", "switch t has neither Nodes nor Switches"},
      {"Nodes=b", "the line has no SwitchName"},
      {"SwitchName=t Node=b",
       "\"Node\" is not a setting of a switch\n  fix: did you mean \"Nodes\""},
      {"SwitchName=t Nodes=b, c", "\"c\" is not a setting"},
      {"SwitchName=t Nodes", "Nodes has no \"=\""},
      {"SwitchName= Nodes=b", "\"Nodes=b\" is not a value for SwitchName"},
      {"SwitchName=t Nodes=b Nodes=c", "Nodes is given twice"},
      {"SwitchName=t \\\nNodes=b[2-1]", "\"b[2-1]\" is not a list"},
      {"Include more.conf", "Include is not supported"},
      {"BlockName=b1 Nodes=b", "BlockName belongs to topology/block"},
  };
  for (const auto& row : kCases) {
    const std::string text = fmt::format("SwitchName=s Nodes=a\n{}\n", row.second_line);
    EXPECT_THAT(test::ErrorOf([&] { return PathsOf(text, {"a"}); }),
                HasSubstr(fmt::format("t.conf:2: error: {}", row.message)));
  }
  EXPECT_THAT(test::ErrorOf([] { return PathsOf("# None.", {}); }), HasSubstr("names no switch"));
  EXPECT_THAT(test::ErrorOf([] { return ReadSwitchPaths("/", {}); }), HasSubstr("Is a directory"));
}

}  // namespace
}  // namespace doppio
