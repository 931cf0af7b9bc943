// Every gradient rule against central differences.

#include <gmock/gmock.h>

#include <set>
#include <utility>

#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

struct Case {
  const char* why;
  std::string layers;  // From the images "x" and "z" to "y".
  int gradients;       // How many inputs and parameters it must give one.
};

std::vector<Case> Cases() {
  const std::string k3 = "num_output: 4 kernel_size: 3 pad: 1";
  const std::string conv = Conv("x", "c", k3);
  const std::string norm = Layer("BatchNorm", "x", "n");
  const std::string affine = "scale_param { bias_term: true }";
  const std::string shared = "param { name: 'w' } param { name: 'b' }";
  return {
      {"a leaky ReLU", Layer("ReLU", "x", "y", "relu_param { negative_slope: 0.3 }"), 1},
      {"a ReLU whose output hides the sign",
       Layer("ReLU", "x", "y", "relu_param { negative_slope: -0.5 }"), 1},
      {"a weighted sum with a repeated term, rectified",
       Layer("Eltwise", "x z x", "y", "eltwise_param { coeff: [2, 1, -0.5] }") + Relu("y"), 2},
      {"a product", Layer("Eltwise", "x z x", "y", "eltwise_param { operation: PROD }"), 2},
      {"a maximum", Layer("Eltwise", "x z", "y", "eltwise_param { operation: MAX }"), 2},
      {"the same mask both ways", conv + Layer("Dropout", "c", "y"), 3},
      {"a scale and a shift", conv + Layer("Scale", "c", "y", affine), 5},
      {"a scale over two axes", Layer("Scale", "x", "y", "scale_param { axis: 2 num_axes: 2 }"), 2},
      {"a scalar shift", conv + Layer("Bias", "c", "y", "bias_param { num_axes: 0 }"), 4},
      {"a scale from a bottom", Layer("Scale", "x z", "y", "scale_param { axis: 0 }"), 2},
      {"joined channels", conv + Layer("Concat", "c z c", "y"), 4},
      {"a slice with an unused part",
       conv + Layer("Slice", "c", "unused y", "slice_param { axis: 3 slice_point: 2 }"), 3},
      {"a view of channels-last data", conv + Layer("Flatten", "c", "y"), 3},
      {"a rectified product", Dense("x", "y", 5) + Relu("y"), 3},
      {"transposed weights",
       Layer("InnerProduct", "x", "y",
             "inner_product_param { num_output: 3 axis: 2 transpose: true }"),
       3},
      {"a gate in a convolution's gradient", conv + Relu("c") + Conv("c", "y", k3), 5},
      {"an addend and a gate in a convolution's gradient",
       conv + Relu("c") + Conv("c", "d", k3) + Layer("Eltwise", "c d", "y"), 5},
      {"groups and a stride",
       Conv("x", "y", "num_output: 6 kernel_size: 2 stride: 2 group: 2") + Relu("y"), 3},
      {"shared filters", Conv("x", "c", k3, shared) + Conv("c", "y", k3, shared), 3},
      {"overlapping maxima", Pool("x", "y", "kernel_size: 3 stride: 2"), 1},
      {"an addend and a gate in a pooling's gradient",
       conv + Relu("c") + Pool("c", "p", "pool: AVE kernel_size: 3 pad: 1") +
           Layer("Eltwise", "c p", "y"),
       3},
      {"LRN across channels", Layer("LRN", "x", "y", "lrn_param { local_size: 3 alpha: 2 }"), 1},
      {"LRN within a channel",
       Layer("LRN", "x", "y", "lrn_param { alpha: 4 beta: 0.6 norm_region: WITHIN_CHANNEL }"), 1},
      {"BatchNorm alone", Layer("BatchNorm", "x", "y"), 1},
      {"stored statistics",
       Layer("BatchNorm", "x", "n", "batch_norm_param { use_global_stats: true }") +
           Layer("Scale", "n", "y", affine),
       3},
      {"BatchNorm and a shift alone", norm + Layer("Bias", "n", "y"), 2},
      {"the end of a residual block",
       norm + Layer("Scale", "n", "n", affine) + Layer("Eltwise", "z n", "y") + Relu("y"), 4},
      {"a softmax on an inner axis", Layer("Softmax", "x", "y", "softmax_param { axis: 2 }"), 1},
      {"a weighted loss with ignored labels, beside an accuracy",
       Input("label", {2, 3, 5}) + Layer("Accuracy", "x label", "accuracy") +
           Layer("SoftmaxWithLoss", "x label", "y",
                 "loss_weight: 5 loss_param { ignore_label: 1 }"),
       1},
      {"a distance", Layer("EuclideanLoss", "x z", "y", "loss_weight: 0.25"), 2},
      {"transformed records",
       Layer("Data", "", "d",
             "data_param { source: 's' batch_size: 2 } transform_param { scale: 0.004 }") +
           Conv("d", "y", "num_output: 2 kernel_size: 5"),
       2},
      {"a host op with an unused output", conv + Layer("Polar", "c z", "unused y"), 4},
  };
}

std::string NetOf(const Case& c) {
  const bool is_loss = c.layers.find("loss_weight") != std::string::npos;
  return kForceBackward + Input("x", {2, 4, 3, 5}) + Input("z", {2, 4, 3, 5}) + c.layers +
         (is_loss ? "" : Probe("y"));
}

// Where the slopes to the left and to the right differ, the step has crossed a kink and the
// difference says nothing. Most elements must be free of that.
void CheckGradient(TestNet& net, const std::string& name, const Floats& gradient, double loss) {
  constexpr float kStep = 1.0F / 512;
  constexpr int kSamples = 8;
  const double tolerance = 0.01 * std::max(LargestMagnitude(gradient), 0.5);
  const Floats values = net.Get(name);
  int smooth = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const size_t i = RandomStream(values.size()).Below(sample, values.size());
    const auto slope = [&](float step) {
      Floats moved = values;
      moved[i] += step;
      net.Set(name, moved);
      return (net.Run().loss - loss) / step;
    };
    const double left = slope(-kStep);
    const double right = slope(kStep);
    if (std::abs(left - right) > 2 * tolerance) continue;
    ++smooth;
    EXPECT_NEAR(gradient[i], (left + right) / 2, tolerance) << name << "[" << i << "]";
  }
  net.Set(name, values);
  EXPECT_GE(smooth, kSamples / 2) << name;
  EXPECT_GT(LargestMagnitude(gradient), 5 * tolerance) << name << " is too small to tell";
}

DOPPIO_DEVICE_SUITE(Gradients);

TEST_P(Gradients, MatchCentralDifferences) {
  for (const Case& c : Cases()) {
    SCOPED_TRACE(c.why);
    TestNet net(NetOf(c), GetParam());
    RunResult result = net.Run();
    result.gradients.erase("probe_y:0");
    EXPECT_EQ(std::ssize(result.gradients), c.gradients);
    for (const auto& [name, gradient] : result.gradients) {
      CheckGradient(net, name, gradient, result.loss);
    }
  }
}

template <size_t... Index>
std::set<std::string> OpNames(std::index_sequence<Index...> /*indices*/) {
  return {std::string(std::variant_alternative_t<Index, AnyOp>::kName)...};
}

// The op's name, and that name with each thing that is fused into it.
std::vector<std::string> FormsOf(const Node& node) {
  const std::string name(node.name());
  std::vector<std::string> forms = {name};
  const auto has_relu = [](const auto& op) {
    if constexpr (requires { op.relu; }) return op.relu;
    return false;
  };
  if (std::visit(has_relu, node.op)) forms.push_back(name + "+relu");
  const auto note = [&](size_t input, const char* suffix) {
    if (node.input(input) != kNoValue) forms.push_back(name + suffix);
  };
  if (node.Is<ops::ConvolutionDataGrad, ops::PoolGrad>()) {
    note(ops::kAddendInput, "+addend");
    note(ops::kGateInput, "+gate");
  } else if (node.Is<ops::Normalize>()) {
    note(ops::Normalize::kScale, "+scale");
    note(ops::Normalize::kShift, "+shift");
    note(ops::Normalize::kAddend, "+addend");
  }
  return forms;
}

TEST(GradientCases, HoldEveryOpAndFusedForm) {
  std::set<std::string> missing = OpNames(std::make_index_sequence<std::variant_size_v<AnyOp>>());
  missing.insert({"Sum+relu", "MatMul+relu", "Convolution+relu", "Normalize+relu",
                  "Normalize+scale", "Normalize+shift", "Normalize+addend", "PoolGrad+addend",
                  "PoolGrad+gate", "ConvolutionDataGrad+addend", "ConvolutionDataGrad+gate"});
  for (const Case& c : Cases()) {
    const Plan plan = CompileText(NetOf(c));
    for (const Node& node : plan.graph.nodes) {
      for (const std::string& form : FormsOf(node)) missing.erase(form);
    }
  }
  // These act on finished gradients; update_test.cc runs them.
  EXPECT_THAT(missing, testing::UnorderedElementsAre("AddShard", "GradientNorm", "RunningSumUpdate",
                                                     "SolverUpdate"));
}

}  // namespace
}  // namespace doppio::test
