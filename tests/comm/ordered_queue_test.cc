#include "comm/reduce/ordered_queue.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

namespace doppio {
namespace {

TEST(OrderedQueue, IssuesEachAsSoonAsAllBeforeItAreReady) {
  const std::vector<int64_t> in_order = {0, 1, 2, 3, 4};
  std::vector<int64_t> readiness = in_order;
  do {
    OrderedQueue queue;
    for (const int64_t sequence : in_order) ASSERT_EQ(queue.Reserve(), sequence);
    std::vector<int64_t> issued;
    for (auto next = readiness.begin(); next != readiness.end(); ++next) {
      queue.MarkReady(*next, [&issued, sequence = *next] { issued.push_back(sequence); });
      const auto unready = std::min_element(next + 1, readiness.end());
      ASSERT_EQ(std::ssize(issued), unready == readiness.end() ? 5 : *unready);
    }
    ASSERT_EQ(issued, in_order);
  } while (std::ranges::next_permutation(readiness).found);
}

TEST(OrderedQueue, DropsWhatWaitsBehindAFailure) {
  OrderedQueue queue;
  const int64_t first = queue.Reserve();
  const auto calls = std::make_shared<int>(0);
  queue.MarkReady(queue.Reserve(), [calls] { ++*calls; });
  EXPECT_THROW(queue.MarkReady(first, [] { throw std::runtime_error("down"); }),
               std::runtime_error);
  EXPECT_EQ(*calls, 0);
  EXPECT_EQ(calls.use_count(), 1);
}

}  // namespace
}  // namespace doppio
