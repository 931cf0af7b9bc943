// Convolutions that leave out what the pooling after them never reads, against the plain Plan.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "device/cpu/cpu_device.h"
#include "device/cpu/simd/dispatch.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

struct Trimming {
  const char* why;
  Shape x;
  const char* convolution;
  const char* pooling;
  int64_t rows;  // That are left.
  int64_t columns;
};

std::vector<Trimming> Trimmings() {
  return {
      {"odd sides", {3, 17, 15, 7}, "kernel_size: 3 pad: 1", "kernel_size: 2 stride: 2", 14, 6},
      {"one odd side", {2, 5, 9, 12}, "kernel_size: 3", "kernel_size: 2 stride: 2", 6, 10},
      {"5x5", {2, 3, 11, 14}, "kernel_size: 5 pad: 2", "kernel_size: 3 stride: 3", 9, 12},
      {"most of the image", {2, 4, 19, 18}, "kernel_size: 3", "kernel_size: 2 stride: 20", 2, 2},
      {"a padded average in groups",
       {2, 34, 9, 10},
       "kernel_size: 3 pad: 1 group: 2",
       "pool: AVE kernel_size: 3 stride: 4 pad: 1",
       9,
       10},
      {"a padded average that stops short",
       {2, 34, 8, 12},
       "kernel_size: 3 pad: 1 group: 2",
       "pool: AVE kernel_size: 3 stride: 4 pad: 1",
       6,
       10},
      {"slices", {48, 2, 45, 45}, "kernel_size: 3", "pool: AVE kernel_size: 2 stride: 2", 42, 42},
  };
}

std::string PooledConvolution(const Trimming& t) {
  return kForceBackward + Input("x", t.x) +
         Conv("x", "maps", fmt::format("num_output: 20 {}", t.convolution)) +
         Layer("Pooling", "maps", "y",
               fmt::format("pooling_param {{ {} round_mode: FLOOR }}", t.pooling)) +
         Probe("y");
}

Shape MapsOf(const Plan& plan) {
  int step = 0;
  while (plan.node(step).name() != "Convolution") ++step;
  return plan.graph.shape(plan.node(step).outputs[0]);
}

DeviceConfig CpuWith(const CpuOptions& options) {
  return {"tuned", [options] { return MakeCpuDevice(options); }};
}

TEST(Trimming, ChangesNoResultAndKeepsExactZeros) {
  for (const Trimming& t : Trimmings()) {
    const RunResult expected = TestNet(PooledConvolution(t), PlainCpu(), {.keep = {"y"}}).Run();
    int threads = 0;
    for (const char* algorithm : {"gemm", "winograd3x3", "winograd4x4", "winograd7x7"}) {
      SCOPED_TRACE(fmt::format("{} by {}", t.why, algorithm));
      const auto& kernels = simd::SupportedKernels();
      ++threads;
      TestNet net(PooledConvolution(t),
                  CpuWith({.threads = threads,
                           .convolution = ParseConvolutionAlgorithm(algorithm),
                           .vector_kernels = kernels[threads % kernels.size()]}),
                  {.keep = {"y"}});
      const RunResult actual = net.Run();
      EXPECT_EQ(MapsOf(net.plan())[2], t.rows);
      EXPECT_EQ(MapsOf(net.plan())[3], t.columns);
      EXPECT_LT(RelativeError(actual.outputs.at("y"), expected.outputs.at("y")), 4e-5);
      for (const auto& [name, gradient] : expected.gradients) {
        EXPECT_LT(RelativeError(actual.gradients.at(name), gradient), 4e-5) << name;
      }
      const Floats& dx = expected.gradients.at("x");
      int noisy = 0;
      for (size_t i = 0; i < dx.size(); ++i) {
        if (dx[i] == 0 && actual.gradients.at("x")[i] != 0) ++noisy;
      }
      EXPECT_EQ(noisy, 0);
    }
  }
}

TEST(Trimming, SparesMapsThatOthersRead) {
  const std::string text = PooledConvolution(Trimmings()[0]);
  const Shape whole{3, 20, 15, 7};
  EXPECT_EQ(MapsOf(TestNet(text, CpuWith({}), {.keep = {"maps"}}).plan()), whole);
  EXPECT_EQ(MapsOf(TestNet(text + Probe("maps"), CpuWith({})).plan()), whole);
}

}  // namespace
}  // namespace doppio::test
