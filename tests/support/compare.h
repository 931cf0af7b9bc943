#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace doppio::test {

using Doubles = std::vector<double>;

template <typename T>
double LargestMagnitude(const std::vector<T>& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

// The largest difference, over the largest expected magnitude or `least_scale`. It is infinite if
// the sizes differ or there is a NaN, so that no bound admits those.
template <typename T = double>
double RelativeError(const std::vector<float>& actual, const std::vector<T>& expected,
                     double least_scale = 1e-30) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return kInfinity;
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(double{actual[i]} - expected[i]);
    if (std::isnan(difference)) return kInfinity;
    largest = std::max(largest, difference);
  }
  return largest / std::max(LargestMagnitude(expected), least_scale);
}

}  // namespace doppio::test
