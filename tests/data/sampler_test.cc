#include "data/sources/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

namespace doppio {
namespace {

std::vector<int64_t> Epoch(const Sampler& sampler, int64_t records, int64_t epoch) {
  std::vector<int64_t> order(records);
  for (int64_t i = 0; i < records; ++i) order[i] = sampler.RecordAt(epoch * records + i);
  return order;
}

// Pearson's test that all `cells` are equally likely, passing within five deviations.
template <typename Cell>
void ExpectUniform(const std::map<Cell, int>& counts, int cells) {
  ASSERT_EQ(std::ssize(counts), cells);
  double expected = 0;
  for (const auto& [cell, count] : counts) expected += static_cast<double>(count) / cells;
  double chi_square = 0;
  for (const auto& [cell, count] : counts) chi_square += std::pow(count - expected, 2) / expected;
  EXPECT_NEAR(chi_square, cells - 1, 5 * std::sqrt(2.0 * (cells - 1)));
}

TEST(Sampler, WrapsInKeyOrder) {
  EXPECT_EQ(Epoch(Sampler(3, std::nullopt), 3, 7), (std::vector<int64_t>{0, 1, 2}));
}

TEST(Sampler, EveryEpochIsAPermutation) {
  const struct {
    const char* why;
    int64_t records;
  } cases[] = {
      {"one record", 1},
      {"far fewer than the network's smallest domain", 3},
      {"exactly a domain", 256},
      {"one more, so most steps land outside", 257},
      {"an odd number of bits", 5000},
  };
  for (const auto& [why, records] : cases) {
    std::vector<int64_t> all(records);
    std::iota(all.begin(), all.end(), 0);
    for (const int64_t epoch : {0L, 1L, 1L << 40}) {
      std::vector<int64_t> order = Epoch(Sampler(records, RandomStream(1)), records, epoch);
      std::sort(order.begin(), order.end());
      EXPECT_EQ(order, all) << why;
    }
  }
}

TEST(Sampler, OrderDependsOnSeedAndEpoch) {
  const Sampler sampler(100, RandomStream(1));
  EXPECT_NE(Epoch(sampler, 100, 0), Epoch(sampler, 100, 1));
  EXPECT_NE(Epoch(sampler, 100, 0), Epoch(Sampler(100, RandomStream(2)), 100, 0));
}

TEST(Sampler, KeepsTheOrderThatSnapshotsRelyOn) {
  EXPECT_EQ(Epoch(Sampler(8, RandomStream(1)), 8, 2),
            (std::vector<int64_t>{0, 7, 3, 2, 5, 4, 6, 1}));
}

TEST(Sampler, AllOrdersOfATinyStoreAreEquallyLikely) {
  const Sampler sampler(5, RandomStream(1));
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < 24000; ++epoch) ++counts[Epoch(sampler, 5, epoch)];
  ExpectUniform(counts, 120);
}

// Stores are often sorted by class, so neighbours in a batch must be unrelated.
TEST(Sampler, NeighboursComeFromIndependentPartsOfTheStore) {
  const Sampler sampler(50000, RandomStream(1));
  std::map<std::pair<int64_t, int64_t>, int> counts;
  for (int64_t position = 0; position < 50000; position += 2) {
    ++counts[{sampler.RecordAt(position) / 5000, sampler.RecordAt(position + 1) / 5000}];
  }
  ExpectUniform(counts, 100);
}

}  // namespace
}  // namespace doppio
