// The ops other than convolution against Caffe's formulas, in double.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <set>

#include "graph/window.h"
#include "support/compare.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using Position = std::array<int64_t, 4>;

Position PositionOf(const Shape& s, int64_t i) {
  return {i / s.CountFrom(1), i / (s[2] * s[3]) % s[1], i / s[3] % s[2], i % s[3]};
}

// The offsets of the elements from `begin` up to `end` that lie within the shape, in order.
std::vector<int64_t> Box(const Shape& s, Position begin, Position end) {
  for (int axis = 0; axis < 4; ++axis) {
    begin[axis] = std::max<int64_t>(begin[axis], 0);
    end[axis] = std::min(end[axis], s[axis]);
  }
  std::vector<int64_t> offsets;
  for (int64_t n = begin[0]; n < end[0]; ++n) {
    for (int64_t c = begin[1]; c < end[1]; ++c) {
      for (int64_t i = begin[2]; i < end[2]; ++i) {
        const int64_t row = ((n * s[1] + c) * s[2] + i) * s[3];
        for (int64_t j = begin[3]; j < end[3]; ++j) offsets.push_back(row + j);
      }
    }
  }
  return offsets;
}

// Returns y and dx. A window that misses the image gives 0.
std::pair<Doubles, Doubles> PoolReference(const Shape& in, const Shape& out, const Window& window,
                                          bool max, const Floats& x, const Floats& dy) {
  const auto& [rows, columns] = window;
  Doubles y(out.Count());
  Doubles dx(in.Count());
  for (int64_t at = 0; at < std::ssize(y); ++at) {
    const auto [n, c, i, j] = PositionOf(out, at);
    const int64_t top = i * rows.stride - rows.pad;
    const int64_t left = j * columns.stride - columns.pad;
    const int64_t bottom = std::min(top + rows.size, in[2] + rows.pad);
    const int64_t right = std::min(left + columns.size, in[3] + columns.pad);
    std::vector<int64_t> sources = Box(in, {n, c, top, left}, {n + 1, c + 1, bottom, right});
    if (max && !sources.empty()) {
      sources = {*std::ranges::max_element(sources, {}, [&](int64_t k) { return x[k]; })};
    }
    const double area = max ? 1 : static_cast<double>((bottom - top) * (right - left));
    for (const int64_t source : sources) {
      y[at] += x[source] / area;
      dx[source] += dy[at] / area;
    }
  }
  return {y, dx};
}

DOPPIO_DEVICE_SUITE(Forward);

TEST_P(Forward, Pooling) {
  const struct {
    const char* why;
    Shape x;
    Window window;  // Size, stride and pad.
  } kCases[] = {
      {"disjoint windows", {2, 20, 4, 6}, {{2, 2}, {2, 2}}},
      {"a last window that overhangs", {2, 33, 6, 8}, {{3, 2}, {3, 2}}},
      {"padding counts and an overhang does not", {1, 17, 6, 5}, {{3, 2, 1}, {3, 2, 1}}},
      {"Inception's, on groups of vectors", {2, 115, 4, 5}, {{3, 1, 1}, {3, 1, 1}}},
      {"a padded pair, and rows that no window takes", {2, 5, 8, 6}, {{1, 3}, {2, 2, 1}}},
      {"nothing alike on the two axes", {2, 3, 7, 9}, {{2, 1, 1}, {5, 3, 2}}},
      {"last windows that miss the image", {2, 5, 6, 9}, {{1, 3}, {2, 5}}},
      {"a window larger than the image", {3, 1, 2, 2}, {{3, 2}, {3, 2}}},
      {"as many positions as a byte names", {1, 9, 17, 16}, {{16}, {16}}},
      {"more positions than that", {2, 3, 19, 18}, {{17, 2}, {18, 1, 1}}},
  };
  for (const auto& [why, shape, window] : kCases) {
    for (const bool max : {true, false}) {
      const auto& [h, w] = window;
      const std::string settings = fmt::format(
          "pool: {} kernel_h: {} kernel_w: {} stride_h: {} stride_w: {} pad_h: {} pad_w: {}",
          max ? "MAX" : "AVE", h.size, w.size, h.stride, w.stride, h.pad, w.pad);
      TestNet net(kForceBackward + Input("x", shape) + Pool("x", "y", settings) + Probe("y"),
                  GetParam(), {.keep = {"y"}});
      // Negative, so that a padding of zeros would win; coarse, so that there are ties; and with
      // one maximum in the last position of all.
      Floats x = net.Get("x");
      for (float& value : x) value = std::round(4 * value) - 6;
      x.back() = -1;
      net.Set("x", x);
      const RunResult result = net.Run();
      const auto [y, dx] =
          PoolReference(shape, net.ShapeOf("y"), window, max, x, net.Get("probe_y:0"));
      EXPECT_LT(RelativeError(result.outputs.at("y"), y), 2e-6) << why << ", " << settings;
      EXPECT_LT(RelativeError(result.gradients.at("x"), dx), 2e-6) << why << ", " << settings;
    }
  }
}

TEST_P(Forward, Lrn) {
  const struct {
    const char* why;
    Shape x;
    bool within;
    int64_t size;
    double beta;
  } kCases[] = {
      {"AlexNet's", {2, 33, 3, 4}, false, 5, 0.75},
      {"a window wider than the channels", {2, 3, 5, 3}, false, 9, 0.75},
      {"another power", {1, 20, 2, 5}, false, 3, 0.4},
      {"a window of one", {3, 1, 2, 2}, false, 1, 0.75},
      {"cifar10_full's", {2, 17, 5, 6}, true, 3, 0.75},
      {"a window wider than the image", {2, 3, 2, 3}, true, 7, 0.75},
      {"another power within a channel", {1, 20, 6, 4}, true, 5, 1.5},
  };
  for (const auto& [why, shape, within, size, beta] : kCases) {
    const std::string fields =
        fmt::format("lrn_param {{ local_size: {} alpha: 3 beta: {} k: 2 norm_region: {} }}", size,
                    beta, within ? "WITHIN_CHANNEL" : "ACROSS_CHANNELS");
    TestNet net(Input("x", shape) + Layer("LRN", "x", "y", fields), GetParam());
    const Floats x = net.Get("x");
    const int64_t deep = within ? 0 : size / 2;
    const int64_t wide = within ? size / 2 : 0;
    const auto area = static_cast<double>(within ? size * size : size);
    Doubles y;
    for (int64_t at = 0; at < std::ssize(x); ++at) {
      const auto [n, c, i, j] = PositionOf(shape, at);
      double squares = 0;
      for (const int64_t k : Box(shape, {n, c - deep, i - wide, j - wide},
                                 {n + 1, c + deep + 1, i + wide + 1, j + wide + 1})) {
        squares += x[k] * x[k];
      }
      y.push_back(x[at] * std::pow((within ? 1 : 2) + 3 / area * squares, -beta));
    }
    EXPECT_LT(RelativeError(net.Run().outputs.at("y"), y), 2e-6) << why;
  }
}

TEST_P(Forward, BatchNorm) {
  const struct {
    const char* why;
    Shape x;
    float mean;
    double bound;
  } kCases[] = {
      {"ragged channels", {3, 33, 4, 5}, 0, 2e-6},
      {"one channel and a long sum", {5, 1, 60, 61}, 0, 2e-6},
      {"fewer rows than threads", {2, 260, 1, 1}, 0, 2e-5},
      {"one value in each channel", {1, 17, 1, 1}, 0, 1e-4},
      // A float near 1000 is exact to 3e-5; a plain sum of squares would lose every digit.
      {"a mean far above the deviation", {4, 17, 9, 9}, 1000, 2e-4},
  };
  for (const auto& [why, shape, offset, bound] : kCases) {
    TestNet net(Input("x", shape) + Layer("BatchNorm", "x", "y"), GetParam());
    Floats x = net.Get("x");
    for (float& value : x) value += offset;
    net.Set("x", x);
    Doubles y(x.size());
    Doubles means;
    Doubles variances;
    for (int64_t c = 0; c < shape[1]; ++c) {
      const auto channel = Box(shape, {0, c, 0, 0}, {shape[0], c + 1, shape[2], shape[3]});
      const auto m = static_cast<double>(channel.size());
      double mean = 0;
      double variance = 0;
      for (const int64_t k : channel) mean += x[k] / m;
      for (const int64_t k : channel) variance += (x[k] - mean) * (x[k] - mean) / m;
      for (const int64_t k : channel) y[k] = (x[k] - mean) / std::sqrt(variance + 1e-5);
      means.push_back(mean);
      variances.push_back(m > 1 ? variance * m / (m - 1) : variance);
    }
    EXPECT_LT(RelativeError(net.Run().outputs.at("y"), y, 1), bound) << why;
    const auto share = [&](const char* sum) {
      return net.Read(Space::kGradients, net.RangeOf(sum));
    };
    EXPECT_LT(RelativeError(share("y:0"), means, 1), 1e-6) << why;
    EXPECT_LT(RelativeError(share("y:1"), variances, 1), 2e-6) << why;
  }
}

TEST_P(Forward, BatchNormWithStoredStatistics) {
  TestNet net(Input("x", {2, 2}) + Layer("BatchNorm", "x", "y", "batch_norm_param { eps: 4 }"),
              GetParam(), {.training = false});
  net.Set("x", {4, 6, 1, -2});
  net.Set("y:0", {2, 4});
  net.Set("y:1", {10, 24});
  net.Set("y:2", {2});
  EXPECT_LT(RelativeError(net.Run().outputs.at("y"), {1, 1, 0, -1}), 1e-6);
  net.Set("y:2", {0});  // Nothing was seen yet, so mean and variance are 0.
  EXPECT_LT(RelativeError(net.Run().outputs.at("y"), {2, 3, 0.5, -1}), 1e-6);
}

// Planes of several vectors and a remainder, with scores from close together to far apart.
TEST_P(Forward, SoftmaxOfEachPixelKeepsItsSmallestProbabilities) {
  const Shape shape{3, 5, 43, 29};
  const int64_t pixels = shape.CountFrom(2);
  TestNet net(Input("x", shape) + Layer("Softmax", "x", "y"), GetParam());
  Floats x = net.Get("x");
  // Sixteenths, whose differences are exact.
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::round(x[i] * (i % pixels)) / 16;
  x[1] = -INFINITY;
  x[2 + pixels] = NAN;
  net.Set("x", x);
  const Floats y = net.Run().outputs.at("y");
  for (int64_t i = 0; i < shape.Count(); ++i) {
    const int64_t first = i / (5 * pixels) * 5 * pixels + i % pixels;
    double sum = 0;
    for (int64_t c = 0; c < 5; ++c) sum += std::exp(double{x[first + c * pixels]});
    const double expected = std::exp(double{x[i]}) / sum;
    if (first == 2) {
      EXPECT_TRUE(std::isnan(y[i]));
    } else {
      ASSERT_NEAR(y[i], expected, 1e-6 * expected + 1e-37) << "at " << i;
    }
  }
}

TEST_P(Forward, SoftmaxAndItsLoss) {
  const Shape shape{2, 5, 1, 3};
  const Floats labels = {0, 4, 2, 2, 1, 3};
  const struct {
    const char* settings;
    double divisor;
  } kCases[] = {{"", 4},
                {"normalization: FULL", 6},
                {"normalization: BATCH_SIZE", 2},
                {"normalize: false", 2},
                {"normalization: NONE", 1}};
  for (const auto& [settings, divisor] : kCases) {
    TestNet net(Input("x", shape) + Input("label", {2, 3}) + Layer("Softmax", "x", "y") +
                    Layer("SoftmaxWithLoss", "x label", "loss",
                          fmt::format("loss_param {{ ignore_label: 2 {} }}", settings)),
                GetParam());
    Floats x = net.Get("x");
    for (float& value : x) value = 200 + 5 * value;  // Their exponentials overflow a float.
    net.Set("x", x);
    net.Set("label", labels);
    Doubles y(x.size());
    double loss = 0;
    for (int64_t i = 0; i < 6; ++i) {
      const auto scores = Box(shape, {i / 3, 0, 0, i % 3}, {i / 3 + 1, 5, 1, i % 3 + 1});
      double sum = 0;
      for (const int64_t k : scores) sum += std::exp(double{x[k]});
      for (const int64_t k : scores) y[k] = std::exp(double{x[k]}) / sum;
      if (labels[i] != 2) loss -= std::log(y[scores[static_cast<size_t>(labels[i])]]);
    }
    const RunResult result = net.Run();
    EXPECT_LT(RelativeError(result.outputs.at("y"), y), 1e-6);
    EXPECT_NEAR(result.loss, loss / divisor, 1e-5) << settings;
    net.Set("label", Floats(6, 2));
    EXPECT_EQ(net.Run().loss, 0) << "every label is ignored; " << settings;
    net.Set("label", Floats(6, 5));
    EXPECT_THAT(ErrorOf([&] { net.Run(); }), testing::HasSubstr("label 5 is outside the range"));
  }
}

TEST_P(Forward, SmallLayers) {
  const struct {
    const char* why;
    std::string layers;
    Doubles y;
  } kCases[] = {
      {"a leak",
       Layer("ReLU", "a", "y", "relu_param { negative_slope: 0.5 }"),
       {1, -1, 3, 0, 5, 5}},
      {"a weighted sum",
       Layer("Eltwise", "a b a", "y", "eltwise_param { coeff: [2, -1, 1] }"),
       {1, -8, 10, -4, 15, 14}},
      {"a product",
       Layer("Eltwise", "a b", "y", "eltwise_param { operation: PROD }"),
       {2, -4, -3, 0, 0, 5}},
      {"a maximum",
       Layer("Eltwise", "a b", "y", "eltwise_param { operation: MAX }"),
       {2, 2, 3, 4, 5, 5}},
      {"a scale by row",
       Layer("Scale", "a label", "y", "scale_param { axis: 0 }"),
       {0, 0, 0, 0, 10, 10}},
      {"a shift by row",
       Layer("Bias", "a label", "y", "bias_param { axis: 0 }"),
       {1, -2, 3, 2, 7, 7}},
      {"rows are joined", Layer("Concat", "a b", "y"), {1, -2, 3, 2, 2, -1, 0, 5, 5, 4, 0, 1}},
      {"rows are cut",
       Layer("Slice", "a", "head y", "slice_param { slice_point: 1 }"),
       {-2, 3, 5, 5}},
      {"squares over twice the batch", Layer("EuclideanLoss", "a b", "y"), {90 / 4.0}},
      {"a tie goes to the higher class", Layer("Accuracy", "a label", "y"), {0.5}},
      {"the best two", Layer("Accuracy", "a label", "y", "accuracy_param { top_k: 2 }"), {1}},
      {"accuracy by class", Layer("Accuracy", "a label", "all y"), {0, 0, 1}},
  };
  for (const auto& [why, layers, y] : kCases) {
    TestNet net(Input("a", {2, 3}) + Input("b", {2, 3}) + Input("label", {2}) + layers, GetParam());
    net.Set("a", {1, -2, 3, 0, 5, 5});
    net.Set("b", {2, 2, -1, 4, 0, 1});
    net.Set("label", {0, 2});
    EXPECT_LT(RelativeError(net.Run().outputs.at("y"), y), 1e-7) << why;
  }
}

TEST_P(Forward, InnerProduct) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kDepth = 50;
  constexpr int kOutputs = 17;
  TestNet net(Input("x", {kRows, 2, 25}) + Dense("x", "y", kOutputs), GetParam());
  const Floats x = net.Get("x");
  const Floats w = net.Get("y:0");
  const Floats bias = net.Get("y:1");
  Doubles y;
  for (int64_t i = 0; i < kRows * kOutputs; ++i) {
    const float* row = &x[i / kOutputs * kDepth];
    y.push_back(std::inner_product(row, row + kDepth, &w[i % kOutputs * kDepth],
                                   double{bias[i % kOutputs]}));
  }
  EXPECT_LT(RelativeError(net.Run().outputs.at("y"), y), 2e-6);
}

// For each 3x4x5 record, the corner and the mirroring that explain its 2x2 crop, as "ROW COLUMN M".
std::vector<std::string> FindCrops(const Floats& records, const Floats& y) {
  std::vector<std::string> crops(records.size() / 60, "none");
  for (size_t n = 0; n < crops.size(); ++n) {
    for (int choice = 0; choice < 3 * 4 * 2; ++choice) {
      const int top = choice / 8;
      const int left = choice / 2 % 4;
      const int mirror = choice % 2;
      bool matches = true;
      for (int i = 0; i < 12 && matches; ++i) {
        const int channel = i / 4;
        const int source = channel * 20 + (top + i / 2 % 2) * 5 + left + (i + mirror) % 2;
        matches = y[n * 12 + i] == (records[n * 60 + source] - 10.0F * (channel + 1)) / 4;
      }
      if (matches) crops[n] = fmt::format("{} {} {}", top, left, mirror);
    }
  }
  return crops;
}

TEST_P(Forward, TransformCropsMirrorsAndSubtracts) {
  const std::string text =
      Layer("Data", "", "y",
            "data_param { source: 's' batch_size: 200 } transform_param { "
            "crop_size: 2 mirror: true scale: 0.25 mean_value: [10, 20, 30] }");
  const auto crops = [&](const DeviceConfig& config, bool training, int64_t serial) {
    TestNet net(text, config, {.training = training, .record = {3, 4, 5}});
    return FindCrops(net.Get("y"), net.Run({.serial = serial}).outputs.at("y"));
  };
  const std::vector<std::string> drawn = crops(GetParam(), true, 0);
  EXPECT_THAT(drawn, testing::Not(testing::Contains("none")));
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 3 * 4 * 2);
  EXPECT_EQ(drawn, crops(PlainCpu(), true, 0));
  EXPECT_NE(drawn, crops(GetParam(), true, 1));
  const std::vector<std::string> centred = crops(GetParam(), false, 0);
  EXPECT_THAT(std::set(centred.begin(), centred.end()), testing::ElementsAre("1 1 0", "1 1 1"));
}

TEST_P(Forward, TransformDividesByChannelAndErasesAlikeOnAllDevices) {
  const auto run = [](const DeviceConfig& config, const std::string& erasing) {
    // The Pooling gives the images the device's own layout.
    TestNet net(Layer("Data", "", "x",
                      "data_param { source: 's' batch_size: 40 } transform_param { "
                      "mean_value: -1 scale: 2 std_value: [1, 2, 4] " +
                          erasing + " }") +
                    Pool("x", "y", "kernel_size: 1"),
                config, {.training = true, .record = {3, 6, 9}});
    return std::pair(net.Get("x"), net.Run().outputs.at("y"));
  };
  const auto [records, erased] = run(GetParam(), "random_erasing_param {}");
  for (size_t i = 0; i < erased.size(); ++i) {
    ASSERT_THAT(erased[i], testing::AnyOf(0, (records[i] + 1) * 2 / (1 << i / 54 % 3)));
  }
  EXPECT_GT(std::ranges::count(erased, 0.0F), 200);
  EXPECT_EQ(erased, run(PlainCpu(), "random_erasing_param {}").second);
  const std::string noisy = "random_erasing_param { fill: NOISE }";
  EXPECT_THAT(run(GetParam(), noisy).second,
              testing::Pointwise(testing::FloatNear(1e-4), run(PlainCpu(), noisy).second));
}

TEST_P(Forward, DropoutMasksDependOnlyOnSeedAndPosition) {
  const auto drop = [](const DeviceConfig& config, int64_t batch, const StepState& state) {
    // The pooling changes no value, but brings the device's own layout.
    const Shape shape{batch, 17, 30, 31};
    TestNet net(Input("x", shape) + Pool("x", "p", "kernel_size: 1") +
                    Layer("Dropout", "p", "y", "dropout_param { dropout_ratio: 0.75 }"),
                config);
    net.Set("x", Floats(shape.Count(), 1));
    return net.Run(state).outputs.at("y");
  };
  const Floats y = drop(GetParam(), 4, {.seed = 1});
  const auto kept = std::ranges::count(y, 4.0F);
  EXPECT_EQ(kept + std::ranges::count(y, 0.0F), std::ssize(y));
  EXPECT_NEAR(static_cast<double>(kept) / y.size(), 0.25, 0.007);  // Four deviations.
  EXPECT_TRUE(y == drop(PlainCpu(), 4, {.seed = 1}));
  EXPECT_FALSE(y == drop(GetParam(), 4, {.seed = 2}));
  const Floats second_half(y.begin() + std::ssize(y) / 2, y.end());
  EXPECT_TRUE(second_half == drop(GetParam(), 2, {.seed = 1, .serial = 1}));
  EXPECT_FALSE(second_half == drop(GetParam(), 2, {.seed = 1}));
}

}  // namespace
}  // namespace doppio::test
