#include "comm/compress/remainders.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <vector>

namespace doppio {
namespace {

using ::testing::ElementsAre;

// Host h has the remainder {h + 1, 10 (h + 1)}. Host 0 goes last, and so sees the whole sums.
CompressorState GatherFrom(int hosts, int kept) {
  std::deque<std::vector<float>> sums(kept, std::vector<float>(2));
  CompressorState all;
  for (int host = hosts - 1; host >= 0; --host) {
    const auto value = static_cast<float>(host + 1);
    int call = 0;
    all = GatherRemainders({{"m", {7}}, {"m/unsent", {value, 10 * value}}}, host, kept,
                           [&](std::span<float> values) {
                             std::vector<float>& sum = sums[call++];
                             std::ranges::transform(sum, values, sum.begin(), std::plus());
                             std::ranges::copy(sum, values.begin());
                           });
  }
  return all;
}

TEST(Remainders, ComeBackToTheirHosts) {
  const CompressorState own = ShareOfRemainders(GatherFrom(3, 3), 2, 3);
  EXPECT_EQ(own, (CompressorState{{"m", {7}}, {"m/unsent", {3, 30}}}));
}

TEST(Remainders, KeepTheirSumOnOtherHostsAndInFewerSlots) {
  for (const int kept : {1, 2, 5}) {
    for (const int hosts : {1, 3, 7}) {
      std::vector<float> sum(2);
      for (int host = 0; host < hosts; ++host) {
        const CompressorState own = ShareOfRemainders(GatherFrom(5, kept), host, hosts);
        std::ranges::transform(sum, own.at("m/unsent"), sum.begin(), std::plus());
      }
      EXPECT_THAT(sum, ElementsAre(15, 150)) << kept << " kept, " << hosts << " hosts";
    }
  }
}

TEST(Remainders, AreKeptApartUpToHalfAGibibyte) {
  EXPECT_EQ(RemaindersKept(4, 1000), 4);
  EXPECT_EQ(RemaindersKept(64, 1 << 25), 4);
  EXPECT_EQ(RemaindersKept(64, 1 << 30), 1);
}

}  // namespace
}  // namespace doppio
