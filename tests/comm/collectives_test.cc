// The algorithms, with a thread for each rank and ZeroMQ between them.
#include "comm/reduce/collectives.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/random.h"
#include "comm/rank_threads.h"

namespace doppio {
namespace {

void OnRanks(int ranks, const std::function<void(Collectives&, const Group&)>& body) {
  Host host{.ranks = std::vector<int>(ranks)};
  std::iota(host.ranks.begin(), host.ranks.end(), 0);
  std::reverse(host.ranks.begin() + 1, host.ranks.end());  // So that no index is its rank.
  test::OnRankThreads({host}, [&](Communicator& communicator, const Placement& placement) {
    Collectives collectives(communicator);
    body(collectives, placement.all);
  });
}

// Whole numbers, whose sum is the same in any order.
std::vector<float> TermsOf(int first, int end, size_t count) {
  std::vector<float> sums(count);
  for (int index = first; index < end; ++index) {
    for (size_t i = 0; i < count; ++i) sums[i] += static_cast<float>((i * 7 + index * 131) % 1009);
  }
  return sums;
}

class OnAnyNumberOfRanks : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Algorithms, OnAnyNumberOfRanks, testing::Values(2, 3, 4, 6, 8, 11));

TEST_P(OnAnyNumberOfRanks, AddEveryTermOnce) {
  OnRanks(GetParam(), [](Collectives& collectives, const Group& group) {
    for (const size_t count : {0, 1, 17, 1000, 300'001}) {
      const std::vector<float> own = TermsOf(group.index, group.index + 1, count);
      const std::vector<float> sums = TermsOf(0, group.size, count);
      for (const auto algorithm : {Algorithm::kDoubling, Algorithm::kHalving, Algorithm::kRing}) {
        std::vector<float> values = own;
        collectives.AllReduce(group, Terms::ToAdd(values), algorithm);
        EXPECT_TRUE(values == sums) << count << " by " << static_cast<int>(algorithm);
      }
      std::vector<float> values = own;
      collectives.Reduce(group, Terms::ToAdd(values));
      collectives.Broadcast(group, std::as_writable_bytes(std::span(values)));
      EXPECT_TRUE(values == sums) << count << " at the first rank";
    }
  });
}

TEST(Algorithms, TakeWhatExceedsTheirScratchInTurns) {
  OnRanks(2, [](Collectives& collectives, const Group& group) {
    constexpr size_t kCount = 9'000'001;
    std::vector<float> values = TermsOf(group.index, group.index + 1, kCount);
    collectives.AllReduce(group, Terms::ToAdd(values));
    EXPECT_TRUE(values == TermsOf(0, 2, kCount));
  });
}

// The bytes go round once. Rank 0 gets them back only if its send goes on while it awaits them.
TEST(ZeroMqTransfers, AdvanceWhileAnotherIsAwaited) {
  test::OnRankThreads({Host{.ranks = {0, 1, 2}}}, [](Communicator& link,
                                                     const Placement& placement) {
    const std::vector<float> sent = TermsOf(0, 1, 1'000'000);
    std::vector<float> received(sent.size());
    const Group& ring = placement.all;
    const bool starts = link.rank() == 0;
    if (starts) link.StartSend(std::as_bytes(std::span(sent)), ring.next());
    link.WaitFor(link.StartReceive(std::as_writable_bytes(std::span(received)), ring.previous()));
    if (!starts) link.StartSend(std::as_bytes(std::span(received)), ring.next());
    link.WaitForTransfers();
    EXPECT_TRUE(received == sent);
  });
}

TEST(Algorithms, AreChosenBySizeAndRanks) {
  EXPECT_EQ(ChooseAlgorithm(64, 1 << 10), Algorithm::kDoubling);
  EXPECT_EQ(ChooseAlgorithm(64, 1 << 20), Algorithm::kHalving);
  EXPECT_EQ(ChooseAlgorithm(64, 25 << 20), Algorithm::kRing);
  EXPECT_EQ(ChooseAlgorithm(1024, 4 << 20), Algorithm::kHalving);
  EXPECT_EQ(ChooseAlgorithm(3, 200 << 10), Algorithm::kRing);  // Folding would move it thrice.
}

TEST(Places, ListEachOtherAndStaySmall) {
  const RandomStream random(5);
  std::vector<Host> hosts(300);
  int ranks = 0;
  for (size_t index = 0; index < hosts.size(); ++index) {
    hosts[index].switches = {"top", std::to_string(index / 100), std::to_string(index / 7)};
    hosts[index].ranks.resize(1 + random.Bits(index) % 8);
    for (int& rank : hosts[index].ranks) rank = ranks++;
  }
  const std::vector<Placement> placements = PlanPlacements(hosts, /*all_pairs=*/false);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const int peer : placements[rank].peers) {
      ASSERT_TRUE(std::ranges::binary_search(placements[peer].peers, rank)) << rank << " " << peer;
    }
    if (rank == 0) continue;
    ASSERT_LE(placements[rank].peers.size(), 4 * std::bit_width(static_cast<unsigned>(ranks)));
  }
}

TEST(Places, SendOneHostOfEachSwitchUpwards) {
  const std::vector<Placement> placements = PlanPlacements({{"a", {0, 5}, {"top", "left"}},
                                                            {"b", {2}, {"top", "left"}},
                                                            {"c", {1}, {"top", "right"}},
                                                            {"d", {3}, {"top", "right"}},
                                                            {"e", {4}, {"far"}}},
                                                           /*all_pairs=*/false);
  // For each level, the next rank of the group, or its negative at the top.
  const std::vector<std::vector<int>> expected = {{2, 1, -4}, {3, 0}, {0}, {1}, {0}, {}};
  for (size_t rank = 0; rank < placements.size(); ++rank) {
    std::vector<int> levels;
    for (const auto& [group, top] : placements[rank].switches) {
      levels.push_back(top ? -group.next() : group.next());
    }
    EXPECT_EQ(levels, expected[rank]) << rank;
  }
  EXPECT_TRUE(placements[0].has_clusters);
}

}  // namespace
}  // namespace doppio
