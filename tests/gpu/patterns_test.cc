#include <gtest/gtest.h>

#include "device/cuda/context.h"
#include "device/cuda/kernels/indexing.h"

namespace doppio::cuda {
namespace {

TEST(Divisor, IsExactBelowTwoToThe31) {
  constexpr Index kLargest = (1U << 31) - 1;
  const RandomStream random(1);
  for (uint64_t i = 0; i < 100000; ++i) {
    // Divisors of every size, and dividends next to their multiples, where rounding would show.
    const auto d = static_cast<Index>(1 + random.Below(2 * i, kLargest >> (i % 31)));
    const auto multiple = static_cast<Index>(random.Below(2 * i + 1, kLargest) / d * d);
    const Divisor divisor(d);
    for (const Index n : {multiple, multiple - (multiple > 0 ? 1 : 0), kLargest}) {
      ASSERT_EQ(divisor.Quotient(n), n / d) << n << " / " << d;
    }
  }
}

TEST(Reduce, TakesEachTermOnceHoweverTheWorkIsDealt) {
  const struct {
    const char* why;
    Reduction shape;
    bool two_stages;
  } cases[] = {
      {"one term", {1, 1, false}, false},
      {"no term", {1, 0, false}, false},
      {"short columns share a block", {70, 10, false}, false},
      {"a block for each column", {3, 1000, false}, false},
      {"one long column", {1, 1500000, false}, true},
      {"three lanes of four", {3, 5000, true}, true},
      {"a last tile of one column", {65, 700, true}, true},
  };
  Context context({});
  for (const auto& [why, shape, two_stages] : cases) {
    EXPECT_EQ(shape.splits > 1, two_stages) << why;
    const DeviceMemory workspace = AllocateOnDevice(shape.workspace_floats() * 4);
    std::vector<Pair> results(shape.columns);
    const DeviceMemory memory =
        AllocateOnDevice(static_cast<int64_t>(shape.columns * sizeof(Pair)));
    auto* sums = reinterpret_cast<Pair*>(memory.get());
    // Small whole numbers, whose sums are exact in any order.
    const auto term = [](Index column, Index j) {
      return Pair{1, static_cast<float>((column + j) % 7)};
    };
    Reduce(context.stream(Lane::kCompute), shape, workspace.get(), term,
           [sums](Index column, Pair sum) { sums[column] = sum; });
    context.Download(std::as_writable_bytes(std::span(results)), memory.get());
    for (Index column = 0; column < shape.columns; ++column) {
      float expected = 0;
      for (Index j = 0; j < shape.length; ++j) expected += term(column, j).second;
      EXPECT_EQ(results[column].first, static_cast<float>(shape.length)) << why;
      EXPECT_EQ(results[column].second, expected) << why;
    }
  }
}

}  // namespace
}  // namespace doppio::cuda
