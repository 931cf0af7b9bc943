// The less common layers against their formulas in double, or against values worked out by hand.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <functional>
#include <numbers>

#include "support/compare.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

DOPPIO_DEVICE_SUITE(LayerArithmetic);

TEST_P(LayerArithmetic, Activations) {
  const struct {
    const char* type;
    const char* fields;
    std::function<double(double)> function;
  } kCases[] = {
      {"Sigmoid", "", Sigmoid},
      {"TanH", "", [](double x) { return std::tanh(x); }},
      {"BNLL", "", [](double x) { return std::log(1 + std::exp(x)); }},
      {"AbsVal", "", [](double x) { return std::abs(x); }},
      {"ELU", "elu_param { alpha: 2 }", [](double x) { return x > 0 ? x : 2 * std::expm1(x); }},
      {"Swish", "swish_param { beta: 3 }", [](double x) { return x * Sigmoid(3 * x); }},
      {"GELU", "", [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; }},
      {"GELU", "gelu_param { tanh_approximation: true }",
       [](double x) {
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) /
                2;
       }},
      {"HardSwish", "", [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"HardSigmoid", "", [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"HardSigmoid", "hard_sigmoid_param { alpha: -2 beta: 1 }",
       [](double x) { return std::clamp(1 - 2 * x, 0.0, 1.0); }},
      {"Threshold", "threshold_param { threshold: 0.5 }", [](double x) { return x > 0.5; }},
      {"Clip", "clip_param { min: -1 max: 2 }", [](double x) { return std::clamp(x, -1.0, 2.0); }},
      {"Power", "power_param { power: 3 scale: 2 shift: 1 }",
       [](double x) { return std::pow(2 * x + 1, 3); }},
      {"Power", "power_param { power: 0 }", [](double) { return 1; }},
      {"Exp", "exp_param { base: 2 scale: 0.125 shift: 1 }",
       [](double x) { return std::exp2(x / 8 + 1); }},
      {"Log", "log_param { base: 10 scale: 2 shift: 401 }",
       [](double x) { return std::log10(2 * x + 401); }},
  };
  // The outer ones overflow a careless exponential.
  const Floats x = {-200, -20, -3, -1, -0.25, -1e-3, 0, 1e-3, 0.5, 0.75, 1, 2, 7, 20, 90, 200, 4};
  for (const auto& [type, fields, function] : kCases) {
    TestNet net(Input("x", {std::ssize(x)}) + Layer(type, "x", "y", fields), GetParam());
    net.Set("x", x);
    const Floats y = net.Run().outputs.at("y");
    for (size_t i = 0; i < x.size(); ++i) {
      const double expected = function(x[i]);
      EXPECT_NEAR(y[i], expected, 2e-7 + 3e-6 * std::abs(expected)) << type << " at " << x[i];
    }
  }
}

TEST_P(LayerArithmetic, SmallImages) {
  const auto on_x = [](const char* type, const char* fields) {
    return Layer(type, "x", "y", fields);
  };
  const double root2 = std::numbers::sqrt2;
  const double root5 = std::sqrt(5);
  const struct {
    const char* why;
    std::string layers;
    Shape shape;
    Doubles y;
    Tensors parameters = {};
    bool training = true;
  } kCases[] = {
      {"channels go last",
       on_x("Permute", "permute_param { order: [0, 2, 3, 1] }"),
       {1, 1, 2, 4},
       {1, 3, -2, 0, 3, 4, 2, 0}},
      {"the other axes follow",
       on_x("Permute", "permute_param { order: 3 }"),
       {2, 1, 4, 1},
       {1, 3, -2, 0, 3, 4, 2, 0}},
      {"two groups interleave",
       on_x("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
       {1, 4, 1, 2},
       {1, 3, -2, 2, 3, 4, 0, 0}},
      {"six channels in three groups",
       Layer("Reshape", "six", "s", "reshape_param { shape { dim: [1, 6] } }") +
           Layer("ShuffleChannel", "s", "y", "shuffle_channel_param { group: 3 }"),
       {1, 6},
       {0, 2, 4, 1, 3, 5}},
      {"tiles",
       Layer("Tile", "six", "y", "tile_param { axis: -1 tiles: 2 }"),
       {1, 1, 2, 6},
       {0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5}},
      {"a crop",
       Input("model", {1, 2, 1, 1}) +
           Layer("Crop", "x model", "y", "crop_param { axis: 1 offset: [1, 0, 1] }"),
       {1, 2, 1, 1},
       {4, 2}},
      {"samples repeat",
       Layer("Reshape", "six", "s", "reshape_param { shape { dim: [3, 2] } }") +
           Layer("BatchReindex", "s label", "y"),
       {3, 2},
       {4, 5, 0, 1, 4, 5}},
      {"rows are looked up",
       Layer("Embed", "label", "y", "embed_param { input_dim: 3 num_output: 2 }"),
       {3, 2},
       {15, 26, 11, 22, 15, 26},
       {{"y:0", {1, 2, 3, 4, 5, 6}}, {"y:1", {10, 20}}}},
      {"a tie goes to the higher index",
       on_x("ArgMax", "argmax_param { top_k: 3 out_max_val: true }"),
       {1, 2, 3, 1},
       {3, 2, 1, 4, 3, 3}},
      {"the best channel", on_x("ArgMax", "argmax_param { axis: 1 }"), {1, 1, 1, 2}, {1, 1}},
      {"a mean",
       on_x("Reduction", "reduction_param { operation: MEAN axis: 2 coeff: 3 }"),
       {1, 4},
       {6, 10.5, 0, 0}},
      {"magnitudes", on_x("Reduction", "reduction_param { operation: ASUM }"), {}, {15}},
      {"squares", on_x("Reduction", "reduction_param { operation: SUMSQ axis: 1 }"), {1}, {43}},
      {"a slope for each channel",
       on_x("PReLU", ""),
       {1, 4, 1, 2},
       {1, 3, 3, 4, -6, 2, 0, 0},
       {{"y:0", {1, 2, 3, 4}}}},
      {"eps is outside the root, and a flat channel stays 0",
       on_x("MVN", "mvn_param { eps: 1 }"),
       {1, 4, 1, 2},
       {-0.5, 0.5, -1 / 3.0, 1 / 3.0, -2 / 3.0, 2 / 3.0, 0, 0}},
      {"the mean alone",
       Layer("MVN", "six", "y", "mvn_param { normalize_variance: false across_channels: true }"),
       {1, 1, 2, 3},
       {-2.5, -1.5, -0.5, 0.5, 1.5, 2.5}},
      {"unit pixels",
       on_x("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
       {1, 4, 1, 2},
       {1 / std::sqrt(14), 3 / std::sqrt(29), 6 / std::sqrt(14), 8 / std::sqrt(29),
        -6 / std::sqrt(14), 6 / std::sqrt(29), 0, 0},
       {{"y:0", {1, 2, 3, 4}}}},
      {"unit samples, with eps under the root",
       Layer("Reshape", "label", "s", "reshape_param { shape { dim: [1, 3] } }") +
           Layer("Normalize", "s", "y", "norm_param { eps: 2 }"),
       {1, 3},
       {root2 * root5, 0, root2 * root5},
       {{"y:0", {5}}}},
      {"a factor for each channel",
       Pool("x", "a", "global_pooling: true") + Layer("Axpy", "a x x", "y"),
       {1, 4, 1, 2},
       {4, 12, 15, 20, -6, 6, 0, 0}},
      {"a mask", Pool("six", "p y", "kernel_size: 2"), {1, 1, 1, 2}, {4, 5}},
      {"rounding down",
       Pool("six", "y", "kernel_size: 2 stride: 2 ceil_mode: false"),
       {1, 1, 1, 1},
       {4}},
      {"stochastic pooling weighs each value by itself in a test",
       Pool("six", "y", "pool: STOCHASTIC kernel_h: 1 kernel_w: 2 stride_h: 1 stride_w: 2"),
       {1, 1, 2, 2},
       {1, 2, 25 / 7.0, 5},
       {},
       false},
      {"a pyramid",
       Layer("SPP", "six", "y", "spp_param { pyramid_height: 2 }"),
       {1, 5},
       {5, 0, 2, 3, 5}},
      {"taps become channels",
       Layer("Im2col", "six", "y",
             "convolution_param { kernel_size: [1, 2] pad: [0, 1] stride: 2 }"),
       {1, 2, 1, 2},
       {0, 1, 0, 2}},
      {"one filter for each channel, without a group",
       on_x("ConvolutionDepthwise",
            "convolution_param { num_output: 4 kernel_size: [1, 2] bias_term: false }"),
       {1, 4, 1, 1},
       {7, 25, 2, 0},
       {{"y:0", {1, 2, 3, 4, 5, 6, 7, 8}}}},
      {"groups as written",
       on_x("DepthwiseConvolution",
            "convolution_param { num_output: 2 group: 2 kernel_size: 1 bias_term: false }"),
       {1, 2, 1, 2},
       {7, 11, -6, 6},
       {{"y:0", {1, 2, 3, 4}}}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.why);
    // The pooling changes no value, but gives x the layout that the device likes.
    TestNet net(Input("raw", {1, 4, 1, 2}) + Pool("raw", "x", "kernel_size: 1") +
                    Input("six", {1, 1, 2, 3}) + Input("label", {3}) + c.layers,
                GetParam(), {.training = c.training});
    net.Set("raw", {1, 3, 3, 4, -2, 2, 0, 0});
    net.Set("six", {0, 1, 2, 3, 4, 5});
    net.Set("label", {2, 0, 2});
    for (const auto& [name, values] : c.parameters) net.Set(name, values);
    EXPECT_LT(RelativeError(net.Run().outputs.at("y"), c.y), 1e-6);
    EXPECT_EQ(net.ShapeOf("y").ToString(), c.shape.ToString());
  }
}

TEST_P(LayerArithmetic, StochasticPoolingDrawsInProportion) {
  constexpr int kWindows = 4000;
  TestNet net(kForceBackward + Input("x", {1, kWindows, 2, 2}) +
                  Pool("x", "y", "pool: STOCHASTIC kernel_size: 2") +
                  Layer("Split", "y", "out", "loss_weight: 1"),
              GetParam());
  Floats x;
  for (int i = 0; i < kWindows; ++i) x.insert(x.end(), {1, 0, 3, 4});
  net.Set("x", x);
  const RunResult result = net.Run();
  const Floats& y = result.outputs.at("out");
  for (const float value : {0.0F, 1.0F, 3.0F, 4.0F}) {
    EXPECT_NEAR(static_cast<double>(std::ranges::count(y, value)) / kWindows, value / 8, 0.025);
  }
  for (size_t i = 0; i < x.size(); ++i) {
    ASSERT_EQ(result.gradients.at("x")[i], x[i] == y[i / 4] ? 1 : 0);
  }
  EXPECT_EQ(net.Run().outputs.at("out"), y);
  EXPECT_NE(net.Run({.serial = 1}).outputs.at("out"), y);
}

TEST_P(LayerArithmetic, Losses) {
  const Floats x = {1, -2, 0.5, 0.25, 3, -40};
  const auto log_p = [&](int row, int c) {
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += std::exp(double{x[3 * row + i]});
    return x[3 * row + c] - std::log(sum);
  };
  const auto cross = [&](int i, double target) {
    return -target * std::log(Sigmoid(x[i])) - (1 - target) * std::log(Sigmoid(-x[i]));
  };
  const double logits = cross(0, 1) + cross(1, 0) + cross(2, 0.5) + cross(4, 0) + cross(5, 1);
  const double smoothed = -0.7 * log_p(0, 2) - 0.1 * (log_p(0, 0) + log_p(0, 1) + log_p(0, 2));
  const struct {
    const char* type;
    const char* bottoms;
    const char* fields;
    double loss;
  } kCases[] = {
      {"HingeLoss", "x label", "", (2 + 0.5 + 0.75 + 4) / 2},
      {"HingeLoss", "x label", "hinge_loss_param { norm: L2 }", (4 + 0.25 + 0.5625 + 16) / 2},
      {"MultinomialLogisticLoss", "x label", "", -std::log(0.5 * 0.25) / 2},
      {"InfogainLoss", "x label matrix", "",
       -(2 * log_p(0, 1) + log_p(0, 2) + 3 * log_p(1, 0)) / 2},
      {"InfogainLoss", "x label matrix", "loss_param { ignore_label: 2 }", -3 * log_p(1, 0)},
      {"SoftmaxWithLoss", "x label", "loss_param { label_smoothing: 0.3 ignore_label: 0 }",
       smoothed},
      {"SigmoidCrossEntropyLoss", "x targets", "loss_param { ignore_label: -1 }", logits / 2},
      {"SigmoidCrossEntropyLoss", "x targets", "loss_param { ignore_label: -1 normalize: true }",
       logits / 5},
      // The first pair is similar and 2 apart; the second is not, and a little over 41 apart.
      {"ContrastiveLoss", "x targets label", "contrastive_loss_param { margin: 50 }",
       (4 + std::pow(50 - std::sqrt(1.5625 + 9 + 1681), 2)) / 4},
      {"ContrastiveLoss", "x targets label",
       "contrastive_loss_param { margin: 1700 legacy_version: true }",
       (4 + 1700 - (1.5625 + 9 + 1681)) / 4},
  };
  for (const auto& c : kCases) {
    TestNet net(Input("x", {2, 3}) + Input("targets", {2, 3}) + Input("label", {2}) +
                    Input("matrix", {3, 3}) + Layer(c.type, c.bottoms, "y", c.fields),
                GetParam());
    net.Set("x", x);
    net.Set("label", {2, 0});
    net.Set("targets", {1, 0, 0.5, -1, 0, 1});
    net.Set("matrix", {3, 0, 0, 9, 9, 9, 0, 2, 1});
    EXPECT_NEAR(net.Run().loss, c.loss, 1e-5 * c.loss) << c.type << " " << c.fields;
  }
}

// The figures are those of PyTorch's cross_entropy.
TEST_P(LayerArithmetic, LabelSmoothingIsPyTorchs) {
  TestNet net(kForceBackward + Input("x", {2, 3}) + Input("label", {2}) +
                  Layer("SoftmaxWithLoss", "x label", "y", "loss_param { label_smoothing: 0.1 }"),
              GetParam());
  net.Set("x", {1, -2, 0.5, 0.25, 3, -4});
  net.Set("label", {2, 0});
  const RunResult result = net.Run();
  EXPECT_NEAR(result.loss, 1.96704394, 1e-6);
  EXPECT_LT(RelativeError(result.gradients.at("x"), Doubles{0.28520778, -0.00163722, -0.28357056,
                                                            -0.43664907, 0.45288756, -0.01623849}),
            1e-6);
}

TEST_P(LayerArithmetic, AnIndexOrALabelOutOfRangeIsAnError) {
  const struct {
    const char* type;
    const char* bottoms;
    const char* fields;
  } kCases[] = {
      {"Embed", "label", "embed_param { input_dim: 3 num_output: 2 }"},
      {"BatchReindex", "x label", ""},
      {"HingeLoss", "x label", ""},
      {"MultinomialLogisticLoss", "x label", ""},
      {"InfogainLoss", "x label x", ""},
      {"SoftmaxWithLoss", "x label", "loss_param { label_smoothing: 0.1 }"},
  };
  for (const auto& c : kCases) {
    for (const float bad : {3.0F, -1.0F, NAN}) {
      TestNet net(
          Input("x", {3, 3}) + Input("label", {3}) + Layer(c.type, c.bottoms, "y", c.fields),
          GetParam());
      net.Set("label", {0, bad, 2});
      EXPECT_THAT(
          ErrorOf([&] { net.Run(); }),
          testing::ContainsRegex(fmt::format("layer \"y\" .* {} is outside the range 0 to 2", bad)))
          << c.type;
    }
  }
}

// ---- Convolution and its transpose, over any number of axes ----

struct Volume {
  Shape image;  // The spatial axes.
  std::vector<WindowAxis> axes;
};

// Calls visit(index in the image, index in the weights, index in the maps) for every product.
template <typename Visit>
void ForEachProduct(const Shape& image, const Shape& weights, const Shape& maps,
                    const std::vector<WindowAxis>& axes, Visit visit) {
  const int64_t filters_in_group = maps[1] * weights[1] / image[1];
  for (int64_t out = 0; out < maps.Count(); ++out) {
    const int64_t filter = out / maps.CountFrom(2) % maps[1];
    for (int64_t w = 0; w < weights.CountFrom(1); ++w) {
      int64_t in = out / maps.CountFrom(1) * image[1] + filter / filters_in_group * weights[1] +
                   w / weights.CountFrom(2);
      bool inside = true;
      for (int a = 2; a < image.rank(); ++a) {
        const WindowAxis& axis = axes[a - 2];
        const int64_t at = out / maps.CountFrom(a + 1) % maps[a] * axis.stride - axis.pad +
                           w / weights.CountFrom(a + 1) % weights[a] * axis.dilation;
        inside = inside && at >= 0 && at < image[a];
        in = in * image[a] + at;
      }
      if (inside) visit(in, filter * weights.CountFrom(1) + w, out);
    }
  }
}

TEST_P(LayerArithmetic, ConvolutionAndDeconvolutionOverAnyAxes) {
  const Volume kVolumes[] = {
      {{}, {}},
      {{7}, {{3, 2, 1}}},
      {{5, 6}, {{3, 1, 1}, {3, 1, 1}}},
      {{8, 7}, {{4, 2, 1}, {2, 3, 0, 3}}},
      {{5, 4, 5}, {{2, 2, 1, 2}, {3, 1, 1}, {3, 1, 1}}},
      {{3, 4, 2, 3}, {{2, 1, 1}, {2, 2}, {1}, {2}}},
  };
  for (const auto& [spatial, axes] : kVolumes) {
    for (const int64_t groups : {1, 2}) {
      const Shape image = Shape{2, 4}.Append(spatial);
      Shape weights{6, 4 / groups};
      Shape maps{2, 6};
      std::string settings = fmt::format("group: {}", groups);
      for (int a = 0; a < spatial.rank(); ++a) {
        const auto [size, stride, pad, dilation] = axes[a];
        weights = weights.Append({size});
        maps = maps.Append({(spatial[a] + 2 * pad - dilation * (size - 1) - 1) / stride + 1});
        settings += fmt::format(" kernel_size: {} stride: {} pad: {} dilation: {}", size, stride,
                                pad, dilation);
      }
      if (axes.empty()) settings += " kernel_size: 1";
      SCOPED_TRACE(settings);
      TestNet net(Input("x", image) + Input("z", maps) +
                      Conv("x", "y", settings + " num_output: 6") +
                      Layer("Deconvolution", "z", "t",
                            "convolution_param { num_output: 4 " + settings + " }"),
                  GetParam());
      const Floats x = net.Get("x");
      const Floats z = net.Get("z");
      const Floats w = net.Get("y:0");
      net.Set("t:0", w);
      const auto biases = [&](const char* name, const Shape& shape) {
        const Floats bias = net.Get(name);
        Doubles values(shape.Count());
        for (int64_t i = 0; i < shape.Count(); ++i)
          values[i] = bias[i / shape.CountFrom(2) % shape[1]];
        return values;
      };
      Doubles y = biases("y:1", maps);
      Doubles t = biases("t:1", image);
      ForEachProduct(image, weights, maps, axes, [&](int64_t in, int64_t weight, int64_t out) {
        y[out] += double{x[in]} * w[weight];
        t[in] += double{z[out]} * w[weight];
      });
      const RunResult result = net.Run();
      EXPECT_LT(RelativeError(result.outputs.at("y"), y), 2e-5);
      EXPECT_LT(RelativeError(result.outputs.at("t"), t), 2e-5);
      EXPECT_EQ(net.ShapeOf("y"), maps);
      EXPECT_EQ(net.ShapeOf("t"), image);
    }
  }
}

// ---- Recurrent layers ----

// sums += weights * x
void AddProduct(const Floats& weights, const Doubles& x, Doubles& sums) {
  for (size_t i = 0; i < weights.size(); ++i) sums[i / x.size()] += weights[i] * x[i % x.size()];
}

TEST_P(LayerArithmetic, RecurrentLayersCarryTheirStateAcrossBatches) {
  constexpr int64_t kSteps = 3;
  constexpr int64_t kStreams = 2;
  constexpr int64_t kDepth = 5;
  constexpr int64_t kUnits = 4;
  const Floats flags = {1, 0, 1, 1, 1, 0};
  for (const bool lstm : {false, true}) {
    TestNet net(
        Input("x", {kSteps, kStreams, kDepth}) + Input("flags", {kSteps, kStreams}) +
            Input("fixed", {kStreams, kDepth}) +
            Layer(lstm ? "LSTM" : "RNN", "x flags fixed", "y", "recurrent_param { num_output: 4 }"),
        GetParam());
    net.Set("flags", flags);
    const auto row = [&](const char* name, int64_t index, int64_t size) {
      const Floats all = net.Get(name);
      return Doubles(all.begin() + index * size, all.begin() + (index + 1) * size);
    };
    std::vector<Doubles> hs(kStreams, Doubles(kUnits));
    std::vector<Doubles> cs = hs;
    for (int batch = 0; batch < 2; ++batch) {
      Doubles y;
      for (int64_t i = 0; i < kSteps * kStreams; ++i) {
        Doubles& h = hs[i % kStreams];
        Doubles& c = cs[i % kStreams];
        if (flags[i] == 0) h = c = Doubles(kUnits);
        Doubles sums = row("y:1", 0, lstm ? 4 * kUnits : kUnits);
        AddProduct(net.Get("y:0"), row("x", i, kDepth), sums);
        AddProduct(net.Get("y:2"), row("fixed", i % kStreams, kDepth), sums);
        AddProduct(net.Get("y:3"), h, sums);
        for (int64_t u = 0; u < kUnits; ++u) {
          if (lstm)
            c[u] = Sigmoid(sums[kUnits + u]) * c[u] +
                   Sigmoid(sums[u]) * std::tanh(sums[3 * kUnits + u]);
          h[u] = lstm ? Sigmoid(sums[2 * kUnits + u]) * std::tanh(c[u]) : std::tanh(sums[u]);
        }
        Doubles output = h;
        if (!lstm) {
          output = row("y:5", 0, kUnits);
          AddProduct(net.Get("y:4"), h, output);
          for (double& value : output) value = std::tanh(value);
        }
        y.insert(y.end(), output.begin(), output.end());
      }
      EXPECT_LT(RelativeError(net.Run().outputs.at("y"), y), 2e-6) << lstm << ", batch " << batch;
    }
  }
}

}  // namespace
}  // namespace doppio::test
