#include "device/cuda/reals.h"

#include <gtest/gtest.h>

#include <cmath>

namespace doppio::test {
namespace {

float ThroughBf16(float value) {
  uint16_t memory = 0;
  const cuda::Reals reals(&memory, DataType::kBfloat16);
  reals.Set(0, value);
  return reals[0];
}

TEST(Reals, RoundToTheNearestBf16AndTiesToEven) {
  EXPECT_EQ(ThroughBf16(256.9F), 256);
  EXPECT_EQ(ThroughBf16(257), 256);
  EXPECT_EQ(ThroughBf16(-257.1F), -258);
  EXPECT_EQ(ThroughBf16(259), 260);
}

TEST(Reals, KeepWhatIsNotFinite) {
  EXPECT_EQ(ThroughBf16(-INFINITY), -INFINITY);
  for (const uint32_t bits : {0x7fffffffU, 0xffffffffU, 0x7f800001U}) {
    EXPECT_TRUE(std::isnan(ThroughBf16(std::bit_cast<float>(bits)))) << bits;
  }
}

}  // namespace
}  // namespace doppio::test
