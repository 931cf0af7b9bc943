// A tree of three levels in one process, where ranks can die and freeze on cue.
#include "comm/liveness/failure_protocol.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <future>
#include <set>

#include "support/expect_error.h"

namespace doppio {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kRanks = 40;

class Tree : public testing::Test {
 protected:
  // The `absent` rank only holds its sockets.
  void Start(const JoinOptions& options, int absent = -1) {
    for (int rank = 1; rank < kRanks; ++rank) {
      int ends[2];
      ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
      const int parent = ParentInTree(rank);
      lines_[rank].push_back({parent, "h" + std::to_string(parent), Socket(ends[0])});
      lines_[parent].push_back({rank, "h" + std::to_string(rank), Socket(ends[1])});
    }
    for (int rank = 0; rank < kRanks; ++rank) {
      if (rank == absent) continue;
      ranks_.try_emplace(rank, World{.rank = rank, .size = kRanks}, std::move(lines_[rank]),
                         options);
    }
  }

  // All but the `busy` rank end; returns those that report.
  std::set<int> End(const std::function<bool(int)>& fails, int busy = -1) {
    std::map<int, std::future<bool>> reports;
    for (auto& entry : ranks_) {
      if (entry.first == busy) continue;
      reports[entry.first] = std::async(std::launch::async, [&] {
        auto& [rank, protocol] = entry;
        protocol.Announce(fails(rank), 5);
        const bool report = protocol.AwaitVerdict().report;
        const bool whole = busy < 0 && ranks_.size() == kRanks;
        EXPECT_EQ(protocol.WaitToLeave(/*can_close=*/true).all_ready, whole);
        return report;
      });
    }
    std::set<int> reporters;
    for (auto& [rank, report] : reports) {
      if (report.get()) reporters.insert(rank);
    }
    return reporters;
  }

  std::string NewsAt(int rank) {
    return test::ErrorOf([&] { ranks_.at(rank).ThrowIfOverWithin(60s); });
  }

  std::map<int, std::vector<HeartbeatMonitor::Neighbour>> lines_;
  std::map<int, FailureProtocol> ranks_;
};

TEST_F(Tree, FinishesTheRoundsThatTheFailedRankFinished) {
  Start({.patience = 60s});
  ranks_.at(39).Announce(/*failed_here=*/true, 5);
  EXPECT_THROW(ranks_.at(17).ThrowIfOverWithin(60s), PeerFailure);
  EXPECT_NO_THROW(ranks_.at(17).ThrowIfOver(4));
  EXPECT_THROW(ranks_.at(17).ThrowIfOver(5), PeerFailure);
  EXPECT_THAT(End([](int rank) { return rank == 39 || rank == 20; }), ElementsAre(20));
}

TEST_F(Tree, DecidesWithoutABusyRankEvenIfThatIsTheHead) {
  Start({.patience = 500ms});
  EXPECT_THAT(End([](int rank) { return rank >= 33; }, /*busy=*/0), ElementsAre(33));
}

TEST_F(Tree, NamesADeadRankOnBothSidesOfIt) {
  Start({.patience = 60s}, /*absent=*/2);
  lines_[2].clear();
  for (const int rank : {0, 17, 39}) {
    EXPECT_THAT(NewsAt(rank), HasSubstr("rank 2 on h2 does not answer: its process has ended"));
  }
  EXPECT_THAT(End([](int /*rank*/) { return true; }), ElementsAre(0, 33, 34, 35, 36, 37, 38, 39));
}

TEST_F(Tree, NamesAFrozenRank) {
  Start({.timeout = 1s, .patience = 60s}, /*absent=*/25);
  EXPECT_THAT(NewsAt(39), HasSubstr("rank 25 on h25 does not answer: it has been silent for 1 s"));
  EXPECT_THAT(End([](int /*rank*/) { return true; }), ElementsAre(0));
}

TEST(TreeShape, CountsEachRankOnce) {
  for (const int size : {1, 2, 17, 18, 273, 274, 1000}) {
    for (int rank = 0; rank < size; ++rank) {
      int count = 1;
      for (const int other : NeighboursInTree(rank, size)) {
        if (other > rank) count += CountInBranch(other, size);
      }
      ASSERT_EQ(CountInBranch(rank, size), count);
    }
    EXPECT_EQ(CountInBranch(0, size), size);
  }
}

}  // namespace
}  // namespace doppio
