// What BuildNet makes of sound nets.

#include <gmock/gmock.h>

#include <numbers>

#include "support/compare.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string Images() { return Input("x", {2, 4, 7, 10}); }

BuiltNet Build(const std::string& text, const NetOptions& options = {}) {
  ParameterTable table;
  return BuildText(text, table, options);
}

// "NAME SHAPE" for each result.
std::vector<std::string> Results(const BuiltNet& net) {
  std::vector<std::string> results;
  results.reserve(net.graph.results.size());
  for (const Graph::Blob& blob : net.graph.results) {
    results.push_back(blob.name + " " + net.graph.shape(blob.value).ToString());
  }
  return results;
}

TEST(BuildNet, GivesCaffesShapes) {
  const struct {
    const char* why;
    std::string layer;
    std::string shape;
  } kCases[] = {
      {"convolution rounds down", Conv("x", "y", "num_output: 5 kernel_size: 3 stride: 2"),
       "2x5x3x4"},
      {"dilation", Conv("x", "y", "num_output: 5 kernel_size: 3 dilation: 3 pad_w: 1"), "2x5x1x6"},
      {"earlier axes are the batch", Conv("x", "y", "num_output: 5 kernel_size: 3 axis: 2"),
       "2x4x5x8"},
      {"pooling rounds up", Pool("x", "y", "kernel_size: 3 stride: 2"), "2x4x3x5"},
      {"unless told", Pool("x", "y", "kernel_size: 3 stride: 2 round_mode: FLOOR"), "2x4x3x4"},
      {"no window starts in the padding", Pool("x", "y", "kernel_size: 2 stride: 2 pad: 1"),
       "2x4x4x6"},
      {"one pad drops a window on the other axis too",
       Pool("x", "y", "kernel_size: 2 stride: 5 pad_h: 1 pad_w: 0"), "2x4x2x2"},
      {"global pooling", Pool("x", "y", "global_pooling: true"), "2x4x1x1"},
      {"a product keeps earlier axes",
       Layer("InnerProduct", "x", "y", "inner_product_param { num_output: 3 axis: -2 }"), "2x4x3"},
      {"inner axes flattened", Layer("Flatten", "x", "y", "flatten_param { end_axis: -2 }"),
       "2x28x10"},
      {"a copied and an inferred axis",
       Layer("Reshape", "x", "y", "reshape_param { shape { dim: [0, -1, 5] } }"), "2x56x5"},
      {"an appended axis",
       Layer("Reshape", "x", "y", "reshape_param { axis: -1 num_axes: 0 shape { dim: 1 } }"),
       "2x4x7x10x1"},
      {"the old name of an axis", Layer("Concat", "x x", "y", "concat_param { concat_dim: 0 }"),
       "4x4x7x10"},
      {"a loss has no axes", Layer("EuclideanLoss", "x x", "y"), "scalar"},
  };
  for (const auto& [why, layer, shape] : kCases) {
    EXPECT_THAT(Results(Build(Images() + layer)), ElementsAre("y " + shape)) << why;
  }
}

TEST(BuildNet, ListsOutputsByNameAndThenKeptBlobs) {
  const std::string text = Images() + Dense("x", "h", 6) + Dense("h", "z", 1) + Dense("h", "a", 3);
  EXPECT_THAT(Results(Build(text, {.keep = {"h", "z"}})), ElementsAre("a 2x3", "z 2x1", "h 2x6"));
  EXPECT_THAT(ErrorOf([&] { Build(text, {.keep = {"nope"}}); }), HasSubstr("no blob \"nope\""));
}

TEST(BuildNet, KeepsTheLastValueOfABlobThatIsWrittenInPlace) {
  TestNet net(Input("x", {1, 2}) + Layer("Eltwise", "x x", "h") + Relu("h") + Dense("h", "y", 1),
              TunedCpu(), {.keep = {"h"}});
  net.Set("x", {-1, 3});
  EXPECT_THAT(net.Run().outputs.at("h"), ElementsAre(0, 6));
}

TEST(BuildNet, SharesParametersWithAReshapedNet) {
  const std::string text = Images() + Dense("x", "y", 3);
  ParameterTable table;
  BuildText(text, table);
  const auto reshaped = [&](const Shape& shape) {
    return BuildText(text, table, {.input_shapes = {{"x", shape}}});
  };
  EXPECT_THAT(Results(reshaped({5, 4, 7, 10})), ElementsAre("y 5x3"));
  EXPECT_EQ(table.size(), 2);
  EXPECT_THAT(ErrorOf([&] {
                reshaped({2, 4, 7, 9});
              }),
              HasSubstr("3x280, but these bottoms would need 3x252"));
  EXPECT_THAT(ErrorOf([&] { reshaped({0, 4, 7, 10}); }), HasSubstr("has an empty axis"));
  EXPECT_THAT(ErrorOf([&] { reshaped({-1, 4, 7, 10}); }), HasSubstr("has an empty axis"));
}

TEST(BuildNet, NoticesEachIdleSettingOnce) {
  // The file's own notice tells of `engine`.
  const char* engine = "num_output: 2 kernel_size: 1 engine: CUDNN";
  EXPECT_THAT(
      Build(Images() + Conv("x", "a", engine) + Conv("a", "b", engine) +
            Layer("ReLU", "b", "c", "pooling_param {}") +
            Layer("LRN", "c", "d", "lrn_param { k: 2 norm_region: WITHIN_CHANNEL }") +
            Layer("LRN", "d", "e", "lrn_param { k: 2 }") +
            Layer("Data", "", "f", "data_param { source: 's' batch_size: 1 mirror: true }"))
          .notices,
      ElementsAre(HasSubstr("net.prototxt:4: layer \"c\": pooling_param has no effect"),
                  HasSubstr("net.prototxt:5: layer \"d\": k has no effect"),
                  HasSubstr("net.prototxt:7: layer \"f\": data_param.mirror has no effect")));
}

TEST(BuildNet, TakesALayerTypeFromOutside) {
  TestNet net(kForceBackward + Input("radius", {2}) + Input("angle", {2}) +
                  Layer("Polar", "radius angle", "x y", "loss_weight: [1, 10]"),
              TunedCpu());
  net.Set("radius", {2, 3});
  net.Set("angle", {0, std::numbers::pi_v<float> / 2});
  const RunResult result = net.Run();
  EXPECT_FLOAT_EQ(result.loss, 32);
  EXPECT_LT(RelativeError(result.outputs.at("y"), {0, 3}), 1e-6);
  EXPECT_LT(RelativeError(result.gradients.at("radius"), {1, 10}), 1e-6);
  EXPECT_LT(RelativeError(result.gradients.at("angle"), {20, -3}), 1e-6);
}

}  // namespace
}  // namespace doppio::test
