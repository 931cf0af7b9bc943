// What only a forward pass gets: folded BatchNorm, and weights that stay packed from run to run.

#include <gmock/gmock.h>

#include <set>

#include "device/cpu/cpu_device.h"
#include "device/cpu/packed_weights.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

const NetOptions kInference{.training = false, .backward = false};

std::string Normalized(const std::string& blob) {
  return Layer("BatchNorm", blob, blob) +
         Layer("Scale", blob, blob, "scale_param { bias_term: true }");
}

// Only the last BatchNorm cannot be folded, since its input has a second reader.
std::string FoldingNet(int64_t batch) {
  return Input("x", {batch, 3, 31, 29}) + Conv("x", "a", "num_output: 18 kernel_size: 3 pad: 1") +
         Normalized("a") + Relu("a") + Pool("a", "p", "kernel_size: 3 pad: 1") +
         Conv("p", "b", "num_output: 18 kernel_size: 3 pad: 1 bias_term: false") + Normalized("b") +
         Layer("Eltwise", "a b", "c") + Relu("c") +
         Conv("c", "d", "num_output: 18 kernel_size: 3 pad: 1 group: 18") + Normalized("d") +
         Layer("Eltwise", "c d", "e") +
         Conv("e", "f", "num_output: 6 kernel_size: 5 pad: 2 group: 2") +
         Layer("BatchNorm", "f", "f") + Conv("e", "g", "num_output: 18 kernel_size: 1") +
         Normalized("g") + Layer("Eltwise", "g e", "h") + Layer("Concat", "f h", "i") +
         Conv("i", "j", "num_output: 5 kernel_size: 3 stride: 2") + Layer("BatchNorm", "j", "k") +
         Layer("Deconvolution", "j", "l",
               "convolution_param { num_output: 4 kernel_size: 4 stride: 2 }");
}

int CountOf(std::string_view op, const Plan& plan) {
  return static_cast<int>(std::ranges::count(plan.graph.nodes, op, &Node::name));
}

// The first runs pack for themselves, the next fills the copies, and the last finds them.
void ExpectRunsLikePlain(TestNet& tuned, TestNet& plain, double bound) {
  const Tensors first = tuned.Run().outputs;
  for (const auto& [name, values] : plain.Run().outputs) {
    EXPECT_LT(RelativeError(first.at(name), values), bound) << name;
  }
  for (int run = 0; run <= PackedWeights::kUsesBeforePacking; ++run) {
    EXPECT_EQ(tuned.Run().outputs, first);
  }
}

TEST(Inference, FollowsThePlainPlanThroughChangesOfTheWeights) {
  for (const char* algorithm : {"gemm", "winograd4x4", "paired"}) {
    for (const auto& [batch, threads] : {std::pair(1, 1), std::pair(1, 3), std::pair(4, 2)}) {
      for (const bool bf16 : std::set{false, CpuMultipliesBf16()}) {
        SCOPED_TRACE(testing::Message() << algorithm << ", batch " << batch << ", threads "
                                        << threads << ", bf16 " << bf16);
        const CpuOptions options{.threads = threads,
                                 .convolution = ParseConvolutionAlgorithm(algorithm),
                                 .bf16 = bf16,
                                 .slice_bytes = 512 << 10};
        TestNet tuned(FoldingNet(batch), {"cpu", [&] { return MakeCpuDevice(options); }},
                      kInference);
        TestNet plain(FoldingNet(batch), PlainCpu(), kInference);
        EXPECT_EQ(CountOf("Normalize", tuned.plan()), 1);
        EXPECT_EQ(tuned.plan().loops.empty(), batch == 1);
        const double bound = bf16 ? 5e-2 : 1e-4;
        ExpectRunsLikePlain(tuned, plain, bound);
        for (TestNet* net : {&tuned, &plain}) net->Randomize(2);
        ExpectRunsLikePlain(tuned, plain, bound);

        // Sparse filters take another algorithm, and so another packing.
        Floats sparse(plain.Get("b:0").size());
        for (size_t i = 0; i < sparse.size(); i += 50) sparse[i] = 1;
        for (TestNet* net : {&tuned, &plain}) net->Set("b:0", sparse);
        ExpectRunsLikePlain(tuned, plain, bound);
      }
    }
  }
}

TEST(Inference, FoldsIntoALayerOfManyWeightsAndFewPixels) {
  const std::string text = Input("x", {1, 1024, 2, 3}) +
                           Conv("x", "a", "num_output: 1024 kernel_size: 1") + Normalized("a") +
                           Layer("Eltwise", "x a", "y") + Relu("y");
  TestNet tuned(text, TunedCpu(), kInference);
  TestNet plain(text, PlainCpu(), kInference);
  EXPECT_EQ(CountOf("Normalize", tuned.plan()), 0);
  ExpectRunsLikePlain(tuned, plain, 1e-4);
}

TEST(Inference, KeepsWinogradsPointsOfManyFilters) {
  const std::string text = Input("x", {1, 200, 7, 6}) +
                           Conv("x", "y", "num_output: 250 kernel_size: 3 pad: 1") +
                           Normalized("y");
  TestNet plain(text, PlainCpu(), kInference);
  for (const int threads : {1, 2}) {
    const CpuOptions options{.threads = threads,
                             .convolution = ParseConvolutionAlgorithm("winograd2x2")};
    TestNet tuned(text, {"cpu", [&] { return MakeCpuDevice(options); }}, kInference);
    ExpectRunsLikePlain(tuned, plain, 1e-4);
  }
}

TEST(Inference, FoldsBatchNormWithAnyActivation) {
  for (const char* type : {"Sigmoid", "TanH", "PReLU", "ELU", "Swish"}) {
    SCOPED_TRACE(type);
    const std::string text = Input("x", {1, 3, 9, 8}) +
                             Conv("x", "a", "num_output: 18 kernel_size: 3") + Normalized("a") +
                             Layer(type, "a", "y");
    TestNet tuned(text, TunedCpu(), kInference);
    TestNet plain(text, PlainCpu(), kInference);
    EXPECT_EQ(CountOf("Normalize", tuned.plan()) + CountOf("Activation", tuned.plan()), 0);
    ExpectRunsLikePlain(tuned, plain, 1e-4);
  }
}

TEST(Inference, MultipliesOneSampleByWeightsWhereTheyLie) {
  const std::string text =
      Input("x", {1, 1301}) + Dense("x", "a", 300) + Relu("a") +
      Layer("InnerProduct", "a", "y", "inner_product_param { num_output: 7 bias_term: false }");
  TestNet tuned(text, {"cpu", [] { return MakeCpuDevice({.threads = 3}); }}, kInference);
  TestNet plain(text, PlainCpu(), kInference);
  EXPECT_EQ(std::ranges::count(tuned.plan().steps, "gemv",
                               [](const Plan::Step& step) { return step.kernel.algorithm; }),
            2);
  ExpectRunsLikePlain(tuned, plain, 1e-5);
}

TEST(Inference, FoldsNoStatisticsOfTheBatchAndNothingThatGoesBackward) {
  EXPECT_EQ(CountOf("Normalize", CompileText(FoldingNet(1), TunedCpu(), {.backward = false})), 6);
  const std::string text = FoldingNet(1) + Probe("k");
  EXPECT_EQ(CountOf("Normalize", CompileText(text, TunedCpu(), {.training = false})), 6);
}

TEST(PackedWeights, PacksAfterSomeUsesOfALayoutAndWithinItsLimit) {
  int packs = 0;
  const auto packing = [&](int64_t layout) {
    return Packing{{layout}, 100, [&](const float* weights, float* packed) {
                     *packed = *weights;
                     ++packs;
                   }};
  };
  PackedWeights store;
  store.SetLimit(799);
  float weight = 3;
  const auto use_unpacked = [&](int64_t layout) {
    for (int use = 0; use < PackedWeights::kUsesBeforePacking; ++use) {
      EXPECT_EQ(store.Find(&weight, packing(layout)), nullptr);
    }
  };
  use_unpacked(1);
  use_unpacked(2);
  for (int use = 0; use < 3; ++use) {
    EXPECT_THAT(store.Find(&weight, packing(1)), testing::Pointee(3));
    EXPECT_EQ(store.Find(&weight, packing(2)), nullptr);
  }
  EXPECT_EQ(packs, 1);

  weight = 4;
  store.Clear();
  use_unpacked(2);
  EXPECT_THAT(store.Find(&weight, packing(2)), testing::Pointee(4));
}

}  // namespace
}  // namespace doppio::test
