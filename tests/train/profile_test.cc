#include "observe/profile.h"

#include <gmock/gmock.h>

#include <regex>

#include "graph/ops/activations.h"
#include "graph/ops/convolution.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;

// Each convolution does 2 * (10*50*10*10) * (20*5*5) = 5e7 FLOPs, on 4 * 95,000 bytes.
Plan ConvolutionsAndRelu() {
  Plan plan;
  Graph& graph = plan.graph;
  graph.layers = {{.name = "conv"}, {.name = "relu"}};
  const auto value = [&](const Shape& shape) { return graph.AddValue({.spec = {shape}}); };
  const ValueId x = value({10, 20, 10, 10});
  const ValueId weights = value({50, 20, 5, 5});
  const ValueId y = value({10, 50, 10, 10});
  const auto add = [&](const char* algorithm, Node node) {
    plan.steps.push_back({plan.size(), {algorithm}});
    graph.nodes.push_back(std::move(node));
  };
  add("fft", {ops::Convolution{}, {x, weights, kNoValue}, {y}, {0, 1}});
  add("fft", {ops::Convolution{}, {x, weights}, {y}, {0}});
  add("gemm", {ops::ConvolutionDataGrad{}, {y, weights}, {x}, {0}});
  add("gemm", {ops::ConvolutionWeightGrad{}, {x, y}, {weights}, {0}});
  add("plain", {ops::ReluGrad{}, {y, y}, {value({10, 50, 10, 10})}, {1}});
  return plan;
}

// With single blanks between the columns.
std::vector<std::string> Squeezed(std::vector<std::string> lines) {
  for (std::string& line : lines) line = std::regex_replace(line, std::regex("^ +|( ) +"), "$1");
  return lines;
}

const RunTimes kTimes = {.data_ms = 0.4, .step_ms = {0.5, 0.5, 2, 0.5, 0.1}};

TEST(Profile, SetsStepsAndTheirSumsBesideThePeak) {
  EXPECT_THAT(
      Squeezed(Profile(ConvolutionsAndRelu(), kTimes, PeakRates{100e9, 2e9})),
      ElementsAre(
          "Measured peak: 100.0 GFLOP/s, 2.0 GB/s", "Average time per step of the Plan: ",
          "0 0.500 ms Convolution fft 12.5% 100.0 GFLOP/s 100% 0.8 GB/s 38% conv+relu",
          "1 0.500 ms Convolution fft 12.5% 100.0 GFLOP/s 100% 0.8 GB/s 38% conv",
          "2 2.000 ms ConvolutionDataGrad gemm 50.0% 25.0 GFLOP/s 25% 0.2 GB/s 10% conv",
          "3 0.500 ms ConvolutionWeightGrad gemm 12.5% 100.0 GFLOP/s 100% 0.8 GB/s 38% conv",
          "4 0.100 ms ReluGrad plain 2.5% 4.0 GB/s 200% relu",
          "Average time per op and algorithm: ",
          "1x 2.000 ms ConvolutionDataGrad gemm 50.0% 25.0 GFLOP/s 25% 0.2 GB/s 10%",
          "2x 1.000 ms Convolution fft 25.0% 100.0 GFLOP/s 100% 0.8 GB/s 38%",
          "1x 0.500 ms ConvolutionWeightGrad gemm 12.5% 100.0 GFLOP/s 100% 0.8 GB/s 38%",
          "1x 0.100 ms ReluGrad plain 2.5% 4.0 GB/s 200%", "0.400 ms Waiting for data 10.0%",
          "5x 4.000 ms All 100.0% 50.0 GFLOP/s 50% 0.5 GB/s 24%"));
}

TEST(Profile, CountsEveryRoundOfALoop) {
  Plan plan = ConvolutionsAndRelu();
  plan.loops = {{.begin = 1, .end = 3, .count = 4}};
  EXPECT_THAT(Squeezed(Profile(plan, kTimes, std::nullopt)),
              testing::IsSupersetOf({
                  "0 0.500 ms Convolution fft 12.5% 100.0 GFLOP/s 0.8 GB/s conv+relu",
                  "1 0.500 ms Convolution fft 12.5% 400.0 GFLOP/s 3.0 GB/s conv",
                  "2 2.000 ms ConvolutionDataGrad gemm 50.0% 100.0 GFLOP/s 0.8 GB/s conv",
                  "3 0.500 ms ConvolutionWeightGrad gemm 12.5% 100.0 GFLOP/s 0.8 GB/s conv",
              }));
}

TEST(Profile, GivesNoRateForWhatTookNoTime) {
  const RunTimes none{.step_ms = std::vector<double>(5)};
  EXPECT_THAT(Squeezed(Profile(ConvolutionsAndRelu(), none, std::nullopt)),
              Contains("5x 0.000 ms All 0.0%"));
}

TEST(Profile, SaysWhenEachBucketIsReady) {
  Plan plan = ConvolutionsAndRelu();
  plan.loops = {{.begin = 1, .end = 3, .count = 4}};
  plan.buckets = {{{30, 10}, 0}, {{5, 25}, 1}, {{0, 5}, 4}};
  EXPECT_THAT(ProfileBuckets(plan, kTimes),
              ElementsAre("Bucket 0: 40 bytes, ready at 0.900 ms, after conv+relu",
                          "Bucket 1: 100 bytes, ready at 3.400 ms, after conv",
                          "Bucket 2: 20 bytes, ready at 4.000 ms, after relu"));
}

TEST(Profile, IsWhatCaffeTimeLogs) {
  const std::string log = TinyJob().Caffe("time --model=net.prototxt --iterations=2").output;
  EXPECT_THAT(log, ContainsRegex("[0-9] ms  ConvolutionWeightGrad [^\n]* GFLOP/s [^\n]* GB/s "));
  EXPECT_THAT(log, ContainsRegex("[0-9]x [^\n]* ms  All +100.0% "));
  EXPECT_THAT(log, ContainsRegex("] Bucket 0: [0-9]+ bytes, ready at [0-9.]+ ms"));
}

}  // namespace
}  // namespace doppio::test
