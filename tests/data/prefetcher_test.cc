#include "data/prefetcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <vector>

#include "support/expect_error.h"

namespace doppio {
namespace {

TEST(Prefetcher, NeverRefillsTheSlotOnLoan) {
  for (const int64_t slots : {1, 2, 3, 5}) {
    std::vector<int64_t> ring(slots);
    Prefetcher prefetcher(slots, [&](int64_t item, int64_t slot) { ring[slot] = item; });
    for (int64_t item = 0; item < 300; ++item) {
      const int64_t slot = prefetcher.Next();
      std::this_thread::yield();
      ASSERT_EQ(ring[slot], item) << slots << " slots";
    }
  }
}

TEST(Prefetcher, RunsAheadUnaskedAndStopsWhenFull) {
  std::atomic<int> filled = 0;
  {
    const Prefetcher prefetcher(5, [&](int64_t, int64_t) { ++filled; });
    while (filled < 4) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(filled, 4);
}

TEST(Prefetcher, RaisesAFailureOnlyAtItsItem) {
  Prefetcher prefetcher(5, [](int64_t item, int64_t) {
    if (item == 2) throw Error("", "item 2", "none");
  });
  EXPECT_EQ(prefetcher.Next(), 0);
  EXPECT_EQ(prefetcher.Next(), 1);
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(test::ErrorOf([&] { prefetcher.Next(); }), testing::HasSubstr("item 2"));
  }
}

}  // namespace
}  // namespace doppio
