#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "base/buffer.h"
#include "base/error.h"
#include "base/problems.h"
#include "base/random.h"
#include "base/shape.h"
#include "base/text.h"
#include "support/expect_error.h"

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Error, NamesPlaceLayerCauseAndFix) {
  const LayerOrigin layer{.name = "conv1", .type = "Convolution", .where = "net.prototxt:7"};
  EXPECT_STREQ(layer.Fault("no kernel", "set one").what(),
               "net.prototxt:7: error: layer \"conv1\" (Convolution): no kernel\n  fix: set one");
}

TEST(Error, OfALayersFileKeepsItsPlaceIfItHasOne) {
  const LayerOrigin layer{.name = "in", .type = "Data", .where = "net.prototxt:7"};
  EXPECT_EQ(layer.Fault(Error("list:2", "bad", "fix")).cause(),
            R"(layer "in" (Data): list:2: bad)");
  EXPECT_EQ(layer.Fault(Error("", "bad", "fix")).cause(), R"(layer "in" (Data): bad)");
}

TEST(Shape, CountsAndSaturates) {
  EXPECT_EQ(Shape().Count(), 1);
  EXPECT_EQ((Shape{2, 3, 4}).CountFrom(1), 12);
  EXPECT_EQ((Shape{1L << 40, 1L << 40, 2}).Count(), std::numeric_limits<int64_t>::max());
}

TEST(RandomStream, IsSplitMix64) {
  // SplitMix64's first output for seed 0 is the key; the stream is SplitMix64 seeded with it.
  uint64_t state = 0xe220a8397b1dcdaf;
  for (uint64_t index = 0; index < 4; ++index) {
    state += 0x9e3779b97f4a7c15;
    uint64_t z = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    EXPECT_EQ(RandomStream(0).Bits(index), z ^ (z >> 31));
  }
}

TEST(RandomStream, HasTheRightMomentsAndIndependentForks) {
  constexpr int kCount = 100000;
  const RandomStream a = RandomStream(1).Fork("ab");
  const RandomStream b = RandomStream(1).Fork("ba");
  double uniform = 0;
  double square = 0;
  double product = 0;
  for (int i = 0; i < kCount; ++i) {
    uniform += a.Uniform(i);
    square += a.Normal(i) * a.Normal(i);
    product += a.Normal(i) * b.Normal(i);
  }
  EXPECT_NEAR(uniform / kCount, 0.5, 0.005);
  EXPECT_NEAR(square / kCount, 1, 0.02);
  EXPECT_NEAR(product / kCount, 0, 0.02);
}

TEST(Buffer, RefusesWhatCannotBeHad) {
  EXPECT_THAT(test::ErrorOf([] { return Buffer(1L << 60); }), HasSubstr("cannot allocate"));
}

TEST(Problems, ListsEachOnceThroughNestedChecks) {
  Problems inner;
  inner.Add({"a:1", "first", "mend it"});
  inner.Add({"a:2", "second", "mend it too"});
  Problems outer;
  EXPECT_TRUE(outer.Try([&] { outer.ThrowIfAny(); }));
  outer.Add({"a:2", "second", "mend it too"});
  EXPECT_FALSE(outer.Try([&] { inner.ThrowIfAny(); }));
  EXPECT_EQ(test::ErrorOf([&] { outer.ThrowIfAny(); }),
            "a:2: error: second\n  fix: mend it too\na:1: error: first\n  fix: mend it");
}

TEST(Text, SplitsAndSuggests) {
  EXPECT_THAT(Split("a,,bc,", ','), ElementsAre("a", "bc"));
  EXPECT_EQ(ClosestWord("Convolutoin", {"Concat", "Convolution"}), "Convolution");
  EXPECT_EQ(ClosestWord("INNER_PRODUCT", {"Input", "InnerProduct"}), "InnerProduct");
  EXPECT_EQ(ClosestWord("Python", {"Pooling", "Split"}), "");
}

}  // namespace
}  // namespace doppio
