// A batch taken in slices against the same kernels on the whole of it.

#include <gmock/gmock.h>

#include <set>

#include "device/cpu/cpu_device.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

DeviceConfig Cpu(CpuOptions options, int64_t slice_bytes) {
  options.slice_bytes = slice_bytes;
  return {"cpu", [options] { return MakeCpuDevice(options); }};
}

std::string NetText() {
  return kForceBackward + Input("x", {6, 3, 31, 29}) +
         Conv("x", "a", "num_output: 6 kernel_size: 3 pad: 1") + Relu("a") +
         Layer("LRN", "a", "b", "lrn_param { local_size: 3 alpha: 1 }") +
         Conv("b", "c", "num_output: 6 kernel_size: 3 pad: 1 group: 6") +
         Conv("b", "d", "num_output: 4 kernel_size: 5 pad: 2 group: 2") +
         Layer("Concat", "c d", "e") +
         Conv("e", "f", "num_output: 6 kernel_size: 1 bias_term: false") +
         Layer("Swish", "f", "f") + Layer("Eltwise", "f b", "g") +
         Pool("g", "y", "kernel_size: 3 stride: 2 pool: AVE") + Probe("y");
}

std::set<std::string_view> SlicedOps(const Plan& plan) {
  std::set<std::string_view> names;
  for (const Plan::Loop& loop : plan.loops) {
    for (int step = loop.begin; step < loop.end; ++step) names.insert(plan.node(step).name());
  }
  return names;
}

void ExpectSameInSlices(const CpuOptions& options) {
  TestNet whole(NetText(), Cpu(options, 0));
  TestNet sliced(NetText(), Cpu(options, 48 << 10));
  EXPECT_THAT(whole.plan().loops, testing::IsEmpty());
  EXPECT_THAT(SlicedOps(sliced.plan()),
              testing::IsSupersetOf(
                  {"Convolution", "ConvolutionWeightGrad", "ConvolutionDataGrad", "Lrn"}));
  const RunResult expected = whole.Run();
  // Twice, since a sum that the first slice did not start afresh would show only then.
  sliced.Run();
  const RunResult actual = sliced.Run();
  EXPECT_EQ(actual.loss, expected.loss);
  EXPECT_EQ(actual.gradients.at("x"), expected.gradients.at("x"));
  // Sums over the batch take another order.
  for (const auto& [name, values] : expected.gradients) {
    EXPECT_LT(RelativeError(actual.gradients.at(name), values, 1), 1e-4) << name;
  }
}

TEST(Slices, ChangeNothingButTheOrderOfSumsOverTheBatch) {
  for (const char* algorithm : {"gemm", "paired", "winograd4x4"}) {
    for (const int threads : {1, 2, 3}) {
      for (const bool bf16 : std::set{false, CpuMultipliesBf16()}) {
        SCOPED_TRACE(testing::Message()
                     << algorithm << ", threads " << threads << ", bf16 " << bf16);
        ExpectSameInSlices({.threads = threads,
                            .convolution = ParseConvolutionAlgorithm(algorithm),
                            .bf16 = bf16});
      }
    }
  }
}

// BatchNorm with a residual sum, with a ReLU and with another activation.
std::string NormalizedNet() {
  const auto block = [](const char* from, const char* to, const char* settings) {
    return Conv(from, to, std::string("num_output: 6 bias_term: false ") + settings) +
           Layer("BatchNorm", to, to) + Layer("Scale", to, to, "scale_param { bias_term: true }");
  };
  return kForceBackward + Input("x", {7, 3, 31, 29}) + block("x", "a", "kernel_size: 3 pad: 1") +
         Relu("a") + block("a", "b", "kernel_size: 3 pad: 1 group: 6") + Layer("Swish", "b", "b") +
         block("b", "c", "kernel_size: 1") + Layer("Eltwise", "a c", "d") + Relu("d") +
         Conv("d", "y", "num_output: 4 kernel_size: 1") + Probe("y");
}

TEST(Slices, TakeAllPassesOfBatchNorm) {
  TestNet plain(NormalizedNet(), PlainCpu());
  // Each lane then has other means, which lie far from 0 for their spread.
  Floats x = plain.Get("x");
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t image = i / (x.size() / 7);
    x[i] += 5 + static_cast<float>(image);
  }
  plain.Set("x", x);
  const RunResult expected = plain.Run();
  for (const char* algorithm : {"gemm", "paired"}) {
    for (const int threads : {1, 4, 8}) {
      SCOPED_TRACE(testing::Message() << algorithm << ", threads " << threads);
      TestNet sliced(
          NormalizedNet(),
          Cpu({.threads = threads, .convolution = ParseConvolutionAlgorithm(algorithm)}, 48 << 10));
      EXPECT_THAT(SlicedOps(sliced.plan()),
                  testing::IsSupersetOf({"BatchStatistics", "Normalize", "NormalizeGrad"}));
      sliced.Set("x", x);
      sliced.Run();
      const RunResult actual = sliced.Run();
      for (const auto& [name, values] : expected.gradients) {
        EXPECT_LT(RelativeError(actual.gradients.at(name), values, 1), 2e-4) << name;
      }
      for (const char* sum : {"a/BatchNorm:0", "a/BatchNorm:1", "c/BatchNorm:1"}) {
        EXPECT_LT(RelativeError(sliced.Read(Space::kGradients, sliced.RangeOf(sum)),
                                plain.Read(Space::kGradients, plain.RangeOf(sum))),
                  1e-5)
            << sum;
      }
    }
  }
}

TEST(Slices, NeedNotDivideEvenlyAmongManyThreads) {
  const auto net_of = [](int64_t batch) {
    return Input("x", {batch, 3, 32, 32}) + Conv("x", "a", "num_output: 4 kernel_size: 3 pad: 1") +
           Relu("a") + Pool("a", "y", "kernel_size: 2 stride: 2") + Probe("y");
  };
  // With a batch of 5, one of the 6 threads has no slice.
  for (const auto& [threads, batch] :
       {std::pair{6, 5}, {6, 16}, {12, 32}, {24, 64}, {48, 128}, {64, 100}}) {
    SCOPED_TRACE(testing::Message() << threads << " threads, batch " << batch);
    TestNet sliced(net_of(batch), Cpu({.threads = threads}, 2 << 20));
    EXPECT_THAT(SlicedOps(sliced.plan()), testing::Contains("ConvolutionWeightGrad"));
    const RunResult actual = sliced.Run();
    for (const auto& [name, values] : TestNet(net_of(batch), PlainCpu()).Run().gradients) {
      EXPECT_LT(RelativeError(actual.gradients.at(name), values, 1), 1e-4) << name;
    }
  }
}

TEST(Slices, KeepOnlyOneSliceOfWhatNothingElseReads) {
  const std::string text = Input("x", {64, 1, 64, 64}) +
                           Conv("x", "a", "num_output: 32 kernel_size: 1") + Relu("a") +
                           Pool("a", "y", "kernel_size: 8 stride: 8") + Probe("y");
  constexpr int64_t kBlobBytes = int64_t{4} * 64 * 32 * 64 * 64;
  EXPECT_GT(CompileText(text, Cpu({}, 0)).arena_bytes, kBlobBytes);
  EXPECT_LT(CompileText(text, TunedCpu()).arena_bytes, kBlobBytes / 4);
}

}  // namespace
}  // namespace doppio::test
