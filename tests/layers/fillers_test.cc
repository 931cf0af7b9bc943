#include <gmock/gmock.h>

#include <numeric>

#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

// The weights of a convolution from 50 channels to 100.
Floats Filled(const std::string& filler, int kernel = 2) {
  ParameterTable table;
  BuildText(
      Input("x", {1, 50, 4, 4}) + Conv("x", "y",
                                       "num_output: 100 kernel_size: " + std::to_string(kernel) +
                                           " weight_filler { " + filler + " }"),
      table);
  Floats values(table[0].range.count);
  Fill(table[0].filler, table[0].shape, RandomStream(1), 0, values);
  return values;
}

TEST(Fillers, HaveCaffesMoments) {
  constexpr double kFanIn = 200;
  constexpr double kFanOut = 400;
  const struct {
    const char* filler;
    double mean;
    double variance;
    double kurtosis;  // It tells a uniform (1.8) from a normal (3) and from a sparse one.
  } kCases[] = {
      {"type: 'uniform' min: -1 max: 5", 2, 3, 1.8},
      {"type: 'gaussian' mean: 3 std: 0.5", 3, 0.25, 3},
      {"type: 'gaussian' sparse: 50", 0, 0.5, 6},
      {"type: 'xavier'", 0, 1 / kFanIn, 1.8},
      {"type: 'xavier' variance_norm: FAN_OUT", 0, 1 / kFanOut, 1.8},
      {"type: 'msra'", 0, 2 / kFanIn, 3},
      {"type: 'msra' variance_norm: AVERAGE", 0, 4 / (kFanIn + kFanOut), 3},
  };
  for (const auto& [filler, mean, variance, kurtosis] : kCases) {
    const Floats values = Filled(filler);
    const auto moment = [&, centre = mean, deviation = std::sqrt(variance)](int power) {
      double sum = 0;
      for (const float value : values) sum += std::pow((value - centre) / deviation, power);
      return sum / static_cast<double>(values.size());
    };
    // About four standard errors of 20,000 values.
    EXPECT_NEAR(moment(1), 0, 0.03) << filler;
    EXPECT_NEAR(moment(2), 1, 0.06) << filler;
    EXPECT_NEAR(moment(4), kurtosis, 0.15 * kurtosis) << filler;
  }
}

TEST(Fillers, ConstantIsTheDefault) {
  EXPECT_THAT(Filled(""), testing::Each(0));
  EXPECT_THAT(Filled("value: 1.5"), testing::Each(1.5));
}

TEST(Fillers, PositiveUnitballSumsToOneForEachOutput) {
  const Floats values = Filled("type: 'positive_unitball'");
  EXPECT_THAT(values, testing::Each(testing::Gt(0)));
  EXPECT_NE(values[0], values[1]);
  for (auto row = values.begin(); row != values.end(); row += 200) {
    EXPECT_NEAR(std::accumulate(row, row + 200, 0.0), 1, 1e-6);
  }
}

TEST(Fillers, BilinearIsCentred) {
  for (const Doubles& taps : {Doubles{0.5, 1, 0.5}, Doubles{0.25, 0.75, 0.75, 0.25}}) {
    const size_t size = taps.size();
    Doubles expected(5000 * size * size);
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] = taps[i % size] * taps[i / size % size];
    EXPECT_EQ(RelativeError(Filled("type: 'bilinear'", static_cast<int>(size)), expected), 0);
  }
}

}  // namespace
}  // namespace doppio::test
