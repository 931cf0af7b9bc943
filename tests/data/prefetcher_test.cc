#include "data/sources/prefetcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <vector>

#include "support/expect_error.h"

namespace doppio {
namespace {

using Work = Prefetcher::Work;

TEST(Prefetcher, BeginsInOrderAndNeverRefillsTheSlotOnLoan) {
  static constexpr int64_t kParts = 3;
  for (const int threads : {1, 4}) {
    for (const int64_t slots : {1, 2, 3, 5}) {
      std::vector<int64_t> ring(slots * kParts);
      int64_t begun = 0;
      Prefetcher prefetcher(
          {slots, kParts, threads}, [&](int64_t item, int64_t part, int64_t slot) {
            EXPECT_EQ(item * kParts + part, begun++);
            return [&ring, item, part, slot] { ring[slot * kParts + part] = item; };
          });
      for (int64_t item = 0; item < 100; ++item) {
        const int64_t slot = prefetcher.Next();
        std::this_thread::yield();
        for (int part = 0; part < kParts; ++part) ASSERT_EQ(ring[slot * kParts + part], item);
      }
    }
  }
}

TEST(Prefetcher, RunsAheadUnaskedAndStopsWhenFull) {
  std::atomic<int> filled = 0;
  {
    const Prefetcher prefetcher({.slots = 5, .parts = 2, .threads = 3},
                                [&](int64_t, int64_t, int64_t) { return [&] { ++filled; }; });
    while (filled < 8) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(filled, 8);
}

TEST(Prefetcher, RaisesAFailureOnlyAtItsItem) {
  const auto begin = [](int64_t item, int64_t, int64_t) -> Work {
    if (item == 2) throw Error("", "item 2", "none");
    return nullptr;
  };
  for (const int threads : {0, 1}) {
    Prefetcher prefetcher({.slots = 5, .threads = threads}, begin);
    EXPECT_EQ(prefetcher.Next(), 0);
    EXPECT_EQ(prefetcher.Next(), 1);
    for (int again = 0; again < 2; ++again) {
      EXPECT_THAT(test::ErrorOf([&] { prefetcher.Next(); }), testing::HasSubstr("item 2"));
    }
  }
}

TEST(Prefetcher, RunsPartsSideBySideAndRaisesTheFirstOnesFailure) {
  std::latch all_running(3);
  Prefetcher prefetcher({.parts = 3, .threads = 3}, [&](int64_t, int64_t part, int64_t) {
    return [&all_running, part] {
      all_running.arrive_and_wait();
      if (part == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
      throw Error("", "part " + std::to_string(part), "none");
    };
  });
  EXPECT_THAT(test::ErrorOf([&] { prefetcher.Next(); }), testing::HasSubstr("part 0"));
}

}  // namespace
}  // namespace doppio
