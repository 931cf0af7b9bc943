#pragma once

#include <gmock/gmock.h>

#include <vector>

namespace doppio::test {

// Equal but for the order of additions. A wrong record, mask or shard moves weights by about 1e-2.
inline auto CloseTo(const std::vector<float>& expected) {
  return ::testing::Pointwise(::testing::FloatNear(5e-5F), expected);
}

}  // namespace doppio::test
