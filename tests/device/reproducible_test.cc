// A net with every algorithm, on different numbers of threads. gradient_test.cc does the same for
// every op.

#include <gmock/gmock.h>

#include <set>

#include "device/cpu/cpu_device.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

// It has no ReLU and no maximum, at whose kinks two right results could differ widely.
std::string NetOfAllAlgorithms() {
  return kForceBackward + Input("x", {16, 3, 30, 30}) + Input("label", {16}) +
         Conv("x", "a", "num_output: 24 kernel_size: 3 pad: 1") +
         Layer("LRN", "a", "b", "lrn_param { local_size: 3 }") +
         Conv("b", "c", "num_output: 24 kernel_size: 3 stride: 2 group: 24") +
         Conv("c", "d", "num_output: 48 kernel_size: 3 pad: 1") + Layer("BatchNorm", "d", "d") +
         Conv("d", "e", "num_output: 32 kernel_size: 3 group: 16") +
         Pool("e", "f", "kernel_size: 3 stride: 3 pool: AVE") +
         Conv("f", "g", "num_output: 130 kernel_size: 1") +
         Conv("g", "h", "num_output: 520 kernel_size: 4") + Dense("h", "i", 200) +
         Dense("i", "scores", 3) + Layer("SoftmaxWithLoss", "scores label", "loss");
}

DeviceConfig ReproducibleCpu(CpuOptions options, int threads) {
  options.threads = threads;
  options.reproducible = true;
  return {"cpu", [options] { return MakeCpuDevice(options); }, options.tuned};
}

TEST(ReproducibleCpu, HasEveryAlgorithmInItsNet) {
  const Plan plan = CompileText(NetOfAllAlgorithms(), ReproducibleCpu({}, 1));
  std::set<std::string> algorithms;
  for (const Plan::Step& step : plan.steps) algorithms.insert(step.kernel.algorithm);
  for (const char* name : {"gemm", "winograd", "depthwise", "im2col", "onednn"}) {
    EXPECT_THAT(algorithms, testing::Contains(testing::StartsWith(name)));
  }
  EXPECT_THAT(plan.loops, testing::Not(testing::IsEmpty()));
}

TEST(ReproducibleCpu, GivesTheSameRightBitsOnAnyNumberOfThreads) {
  const std::string text = NetOfAllAlgorithms();
  const RunResult plain = TestNet(text, PlainCpu()).Run();
  for (const CpuOptions& options :
       {CpuOptions{}, CpuOptions{.tuned = false}, CpuOptions{.bf16 = CpuMultipliesBf16()},
        CpuOptions{.convolution = ParseConvolutionAlgorithm("onednn")}}) {
    const RunResult alone = TestNet(text, ReproducibleCpu(options, 1)).Run();
    for (const auto& [name, values] : plain.gradients) {
      EXPECT_LT(RelativeError(alone.gradients.at(name), values, 1), options.bf16 ? 5e-2 : 1e-4)
          << name;
    }
    for (const int threads : {2, 5, kReproducibleParts + 3}) {
      const RunResult shared = TestNet(text, ReproducibleCpu(options, threads)).Run();
      EXPECT_EQ(shared.loss, alone.loss) << threads;
      EXPECT_TRUE(shared.gradients == alone.gradients) << threads;
    }
  }
}

}  // namespace
}  // namespace doppio::test
