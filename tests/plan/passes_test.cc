// What Compile decides.

#include "plan/passes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "graph/ops/activations.h"
#include "graph/ops/convolution.h"
#include "graph/ops/movement.h"
#include "graph/ops/normalization.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

constexpr const char* k3x3 = "num_output: 8 kernel_size: 3 pad: 1";
constexpr const char* kFrozen = "param { lr_mult: 0 } param { lr_mult: 0 }";

std::string Images() { return Input("x", {2, 8, 6, 6}); }

int StepsOf(const Plan& plan, std::string_view op) {
  return static_cast<int>(std::ranges::count(plan.graph.nodes, op, &Node::name));
}

// The layers of each forward step that computes several.
std::string FusedLayers(const Plan& plan) {
  std::vector<std::string> names;
  for (const Node& node : plan.graph.nodes) {
    if (node.backward || node.Is<ops::Copy>()) continue;
    if (node.layers.size() > 1) names.push_back(LayerNames(plan.graph, node));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

TEST(Fusion, MergesChainsWhoseInnerBlobsNobodyNeeds) {
  const std::string conv = Conv("x", "c", k3x3);
  const std::string relu = Layer("ReLU", "c", "r");
  const std::string norm = Layer("BatchNorm", "x", "n");
  const struct {
    const char* why;
    std::string layers;
    const char* fused;
    std::vector<std::string> keep;
  } kCases[] = {
      {"a convolution's epilogue", conv + relu, "c+r"},
      {"a product's epilogue", Dense("x", "c", 4) + relu, "c+r"},
      {"a pooling's epilogue", Pool("x", "c", "kernel_size: 2") + relu, "c+r"},
      {"a sum's epilogue", Layer("Eltwise", "x x", "c") + relu, "c+r"},
      {"the end of a residual block",
       norm + Layer("Scale", "n", "s") + Layer("Eltwise", "x s", "c") + relu, "n+s+c+r"},
      {"a kept result", conv + relu + Pool("r", "p", "kernel_size: 2"), "c+r", {"r"}},
      {"a kept inner blob", conv + relu, "", {"c"}},
      {"an inner blob with a loss weight", Conv("x", "c", k3x3, "loss_weight: 1") + relu, ""},
      {"an inner blob with a second reader", conv + relu + Layer("Softmax", "c", "s"), ""},
      {"a leak", conv + Layer("ReLU", "c", "r", "relu_param { negative_slope: 0.1 }"), "c+r"},
      {"any other activation", conv + Layer("Swish", "c", "r"), "c+r"},
      {"a second activation", conv + Layer("ELU", "c", "r") + Layer("TanH", "r", "t"), "c+r"},
      {"a scale after the ReLU", norm + Layer("ReLU", "n", "r") + Layer("Scale", "r", "s"), "n+r"},
      {"a second scale", norm + Layer("Scale", "n", "s") + Layer("Scale", "s", "t"), "n+s"},
      {"a scale by row", norm + Layer("Scale", "n", "s", "scale_param { axis: 2 }"), ""},
      {"a difference", norm + Layer("Eltwise", "x n", "e", "eltwise_param { coeff: [1, -1] }"), ""},
  };
  for (const auto& [why, layers, fused, keep] : kCases) {
    EXPECT_EQ(FusedLayers(CompileText(Images() + layers, TunedCpu(), {.keep = keep})), fused)
        << why;
    EXPECT_EQ(FusedLayers(CompileText(Images() + layers, PlainCpu())), "") << why;
  }
}

// NormalizeGrad has a setting named `relu` too, but that one masks its input.
TEST(Fusion, GivesAReluOnlyToAnOpThatSaysItTakesOne) {
  const auto nodes_after_fusion = [](Op producer) {
    Graph graph;
    const TensorSpec images{.shape = {2, 8, 6, 6}, .layout = Layout::kChannelsLast};
    const ValueId x = graph.AddValue({.spec = images, .space = Space::kInput});
    const ValueId y = graph.Emit({std::move(producer), {x}}, images);
    graph.results.push_back({.value = graph.Emit({ops::Relu{}, {y}}, images)});
    Fuse(graph, TunedCpu().make()->target());
    return graph.nodes.size();
  };
  EXPECT_EQ(nodes_after_fusion(ops::Normalize{}), 1);
  EXPECT_EQ(nodes_after_fusion(ops::NormalizeGrad{}), 2);
}

TEST(Recompute, TakesOnlyLargeOutputsOfBatchNormAndChangesNoGradient) {
  const auto text = [](int64_t side) {
    std::string layers = Input("a", {4, 8, side, side});
    for (const auto& [from, to] : {std::pair("a", "b"), {"b", "c"}, {"c", "d"}}) {
      layers += Conv(from, to, k3x3) + Layer("BatchNorm", to, to);
    }
    return layers + Conv("d", "y", k3x3) + Probe("y");
  };
  EXPECT_EQ(StepsOf(CompileText(text(6)), "Normalize"), 3);
  TestNet recomputing(text(96), TunedCpu());
  EXPECT_EQ(StepsOf(recomputing.plan(), "Normalize"), 6);
  const Tensors actual = recomputing.Run().gradients;
  const Tensors expected = TestNet(text(96), PlainCpu()).Run().gradients;
  for (const char* name : {"b:0", "c:0", "d:0", "y:0"}) {
    EXPECT_LT(RelativeError(actual.at(name), expected.at(name)), 1e-4) << name;
  }
}

TEST(Statistics, OfJoinedImagesAreTakenOnceForEachPart) {
  std::string text = Images() + Conv("x", "a", k3x3);
  for (const auto& [from, to] : {std::pair("a", "b"), {"b", "c"}, {"c", "d"}}) {
    const std::string normal = fmt::format("n{}", from);
    const std::string grown = fmt::format("g{}", from);
    text += Layer("BatchNorm", from, normal) + Conv(normal, grown, k3x3) +
            Layer("Concat", fmt::format("{} {}", from, grown), to);
  }
  text += Layer("BatchNorm", "d", "e") + Layer("BatchNorm", "d", "f") + Layer("Swish", "f", "f") +
          Layer("Eltwise", "e f", "y") + Probe("y");
  TestNet sharing(text, TunedCpu(), {.keep = {"y"}});
  int64_t channels = 0;
  for (const Node& node : sharing.plan().graph.nodes) {
    if (node.Is<ops::BatchStatistics>()) channels += sharing.plan().graph.shape(node.inputs[0])[1];
  }
  EXPECT_EQ(channels, 32);
  TestNet plain(text, PlainCpu(), {.keep = {"y"}});
  EXPECT_LT(RelativeError(sharing.Run().outputs.at("y"), plain.Run().outputs.at("y")), 1e-5);
  for (const char* name : {"a:0", "gb:0", "nc:0", "nc:1", "e:0", "f:1"}) {
    EXPECT_LT(RelativeError(sharing.Read(Space::kGradients, sharing.RangeOf(name)),
                            plain.Read(Space::kGradients, plain.RangeOf(name))),
              1e-4)
        << name;
  }
}

TEST(Fusion, LeavesNoPassOfItsOwnForAResidualGradient) {
  const std::string text = Images() + Conv("x", "a", k3x3) + Relu("a") + Conv("a", "b", k3x3) +
                           Layer("Eltwise", "a b", "y", "loss_weight: 1");
  const Plan plain = CompileText(text, PlainCpu());
  const Plan tuned = CompileText(text);
  EXPECT_EQ(StepsOf(plain, "ReluGrad"), 1);
  EXPECT_EQ(StepsOf(tuned, "ReluGrad"), 0);
  EXPECT_EQ(StepsOf(tuned, "Sum"), StepsOf(plain, "Sum") - 1);
}

const Node& FirstOf(const Plan& plan, std::string_view op) {
  return *std::ranges::find(plan.graph.nodes, op, &Node::name);
}

TEST(Fusion, SumsABiasGradientWithTheWeights) {
  const Plan plan = CompileText(Images() + Conv("x", "y", k3x3) + Probe("y"));
  EXPECT_EQ(FirstOf(plan, "ConvolutionWeightGrad").outputs.size(), 2);
}

TEST(Gates, ComeFromWhatTheGradientReadsAnyway) {
  const std::string start = Images() + Conv("x", "a", k3x3);
  const std::string end = Conv("b", "y", k3x3) + Probe("y");
  const Plan normalized = CompileText(start + Layer("BatchNorm", "a", "b") + Relu("b") + end);
  EXPECT_TRUE(FirstOf(normalized, "NormalizeGrad").op.Get<ops::NormalizeGrad>().relu);
  EXPECT_EQ(FirstOf(normalized, "ConvolutionDataGrad").input(ops::kGateInput), kNoValue);

  const Plan pooled = CompileText(start + Relu("a") + Pool("a", "b", "kernel_size: 2") + end);
  EXPECT_EQ(FirstOf(pooled, "PoolGrad").input(ops::kGateInput), kNoValue);
  EXPECT_EQ(FirstOf(pooled, "ConvolutionDataGrad").input(ops::kGateInput),
            FirstOf(pooled, "Pool").outputs[0]);
}

TEST(Parts, AreNotCopiedInEitherDirection) {
  const std::string branches = Images() + Conv("x", "a", k3x3) + Relu("a") + Conv("x", "b", k3x3) +
                               Relu("b") + Layer("Concat", "a b", "c");
  const std::string nested = Images() + Conv("x", "a", k3x3) + Conv("x", "b", k3x3) +
                             Layer("Concat", "a b", "c") + Layer("BatchNorm", "c", "n") +
                             Relu("n") + Conv("n", "d", k3x3) + Layer("Concat", "c d", "e");
  for (const std::string& text : {branches + Conv("c", "y", k3x3), nested + Conv("e", "y", k3x3)}) {
    const Plan plan = CompileText(text + Probe("y"));
    EXPECT_EQ(StepsOf(plan, "Concat") + StepsOf(plan, "Slice"), 0) << ToString(plan);
  }
  EXPECT_EQ(StepsOf(CompileText(branches + Conv("c", "y", k3x3) + Probe("y")), "ReluGrad"), 0);
  // Dropout's kernel takes no pitch.
  const std::string dropped = branches + Layer("Dropout", "a", "f") + Layer("Concat", "f c", "y");
  EXPECT_GT(StepsOf(CompileText(dropped + Probe("y")), "Concat"), 0);
}

TEST(Layouts, AreKeptFromTheRecordsToTheScores) {
  const Plan plan =
      CompileText(Layer("Data", "", "x label", "data_param { source: 's' batch_size: 2 }") +
                  Conv("x", "a", k3x3) + Layer("BatchNorm", "a", "a") + Layer("Scale", "a", "a") +
                  Relu("a") + Pool("a", "p", "kernel_size: 2") + Layer("LRN", "p", "l") +
                  Conv("l", "b", k3x3) + Layer("Concat", "b p", "c") + Layer("Dropout", "c", "c") +
                  Pool("c", "g", "pool: AVE global_pooling: true") + Dense("g", "y", 3) +
                  Layer("SoftmaxWithLoss", "y label", "loss"));
  for (const Node& node : plan.graph.nodes) {
    if (node.outputs[0] == kNoValue) continue;
    const TensorSpec& output = plan.graph.spec(node.outputs[0]);
    EXPECT_FALSE(node.Is<ops::Copy>() && output.shape.rank() == 4) << ToString(plan);
    if (node.Is<ops::Convolution>()) {
      EXPECT_EQ(output.layout, Layout::kChannelsLast);
    }
  }
}

TEST(Backward, ComputesOnlyGradientsThatAreUsed) {
  const struct {
    const char* why;
    const char* net;
    const char* first;
    const char* second;
    int weight_gradients;
    int data_gradients;
  } kCases[] = {
      {"none for the data", "", "", "", 2, 1},
      {"a frozen first layer", "", kFrozen, "", 1, 0},
      {"through a frozen second layer", "", "", kFrozen, 1, 1},
      {"all frozen", "", kFrozen, kFrozen, 0, 0},
      {"a cut", "", "", "propagate_down: false", 1, 0},
      {"force_backward", kForceBackward, kFrozen, "", 2, 2},
  };
  for (const auto& [why, net, first, second, weight_gradients, data_gradients] : kCases) {
    const Plan plan =
        CompileText(net + Images() + Conv("x", "a", k3x3, first) + Conv("a", "b", k3x3, second) +
                    Conv("a", "leads_to_no_loss", k3x3) + Probe("b"));
    EXPECT_EQ(StepsOf(plan, "ConvolutionWeightGrad"), weight_gradients) << why;
    EXPECT_EQ(StepsOf(plan, "ConvolutionDataGrad"), data_gradients) << why;
  }
}

// Each block has three layers, and a blob of this size flows through them all.
constexpr int64_t kBlobBytes = int64_t{4} * 64 * 16;
std::string DeepNet(int blocks) {
  std::string text = Input("b0", {64, 16});
  for (int i = 1; i <= blocks; ++i) {
    const std::string top = fmt::format("b{}", i);
    text += Dense(fmt::format("b{}", i - 1), top, 16) + Layer("Scale", top, top) + Relu(top);
  }
  return text + Probe(fmt::format("b{}", blocks));
}

TEST(Arena, HoldsOnlyLiveBlobsOfAThreeThousandLayerNet) {
  const std::string text = DeepNet(1000);
  EXPECT_LE(CompileText(text, PlainCpu(), {.backward = false}).arena_bytes, 3 * kBlobBytes);
  // Backward reads two blobs of each block, and its own take the place of those that it frees.
  const int64_t bytes = CompileText(text, PlainCpu()).arena_bytes;
  EXPECT_GE(bytes, 2000 * kBlobBytes);
  EXPECT_LE(bytes, 2004 * kBlobBytes);
}

TEST(Arena, ComputesInPlaceWhenOptimising) {
  const std::string text =
      Input("x", {64, 16}) + Layer("Scale", "x", "a") + Relu("a") + Layer("Dropout", "a", "y");
  EXPECT_LT(CompileText(text, TunedCpu()).arena_bytes, 2 * kBlobBytes);
  EXPECT_GE(CompileText(text, PlainCpu()).arena_bytes, 2 * kBlobBytes);
}

TEST(Arena, ComputesEveryActivationInPlace) {
  for (const char* type : {"Sigmoid", "ELU", "Power", "PReLU"}) {
    const std::string text =
        Input("x", {64, 16}) + Layer("Scale", "x", "a") + Layer(type, "a", "y");
    EXPECT_LT(CompileText(text, TunedCpu(), {.backward = false}).arena_bytes, 2 * kBlobBytes)
        << type;
  }
}

TEST(Buckets, CoverEachContributionOnceWithinTheirSize) {
  for (const int64_t bytes : {1, 100, 1024, 1 << 20}) {
    const Plan plan = CompileText(DeepNet(3), TunedCpu(), {.bucket_bytes = bytes});
    std::vector<int> covered(plan.contributions.back().range.end());
    for (const Bucket& bucket : plan.buckets) {
      EXPECT_LE(4 * bucket.range.count, std::max<int64_t>(bytes, 4));
      for (int64_t i = bucket.range.begin; i < bucket.range.end(); ++i) ++covered.at(i);
    }
    for (const auto& [kind, range, decay] : plan.contributions) {
      EXPECT_THAT(std::span(covered).subspan(range.begin, range.count), testing::Each(1)) << bytes;
    }
    EXPECT_LE(std::ssize(plan.buckets), CeilDiv(std::ssize(covered), CeilDiv(bytes, 4))) << bytes;
  }
}

// The step after which the bucket with the start of the parameter leaves.
int Departure(const TestNet& net, const std::string& parameter) {
  const int64_t at = net.RangeOf(parameter).begin;
  for (const auto& [range, after_step] : net.plan().buckets) {
    if (range.begin <= at && at < range.end()) return after_step;
  }
  return -1;
}

TEST(Buckets, LeaveFromTheLastLayerToTheFirst) {
  const TestNet net(DeepNet(3), TunedCpu(), {.bucket_bytes = 256});
  EXPECT_GT(Departure(net, "b3:0"), 0);
  EXPECT_LT(Departure(net, "b3:0"), Departure(net, "b2:0"));
  EXPECT_LT(Departure(net, "b2:0"), Departure(net, "b1:0"));
  EXPECT_TRUE(std::ranges::is_sorted(net.plan().buckets, {}, &Bucket::after_step));
}

TEST(Buckets, HoldASharedWeightUntilItsLastTerm) {
  const char* shared = "param { name: 'w' }";
  const TestNet net(Images() + Conv("x", "a", k3x3, shared) + Conv("a", "b", k3x3) +
                        Conv("b", "c", k3x3, shared) + Probe("c"),
                    TunedCpu(), {.bucket_bytes = 4});
  std::vector<int> terms;  // Of c, b and a.
  for (int step = 0; step < net.plan().size(); ++step) {
    if (net.plan().node(step).Is<ops::ConvolutionWeightGrad>()) terms.push_back(step);
  }
  ASSERT_EQ(terms.size(), 3);
  EXPECT_EQ(Departure(net, "b:0"), terms[1]);
  EXPECT_GT(Departure(net, "a:0"), terms[2]);
}

}  // namespace
}  // namespace doppio::test
