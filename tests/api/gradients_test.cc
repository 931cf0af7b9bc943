// Blobs and gradients of the last batch, edited weights, and layers from outside.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "api/api_support.h"
#include "doppio/layer.h"
#include "doppio/solver.h"
#include "support/temp_dir.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// y = w x^p, with one learnable w.
api::Layer MakeWeightedPower(const api::LayerRequest& request) {
  if (request.settings.empty()) throw std::invalid_argument("it has no power");
  const float p = std::stof(request.settings);
  using Inputs = api::Layer::Inputs;
  using Outputs = api::Layer::Outputs;
  return {.top_shapes = request.bottom_shapes,
          .parameters = {{.shape = {1}, .mean = 0.5F}},
          .forward =
              [p](Inputs in, Outputs out) {
                for (size_t i = 0; i < in[0].size(); ++i) {
                  if (in[0][i] > 100) throw std::range_error("too large");
                  out[0][i] = in[1][0] * std::pow(in[0][i], p);
                }
              },
          .backward =
              [p](Inputs in, Inputs dy, Outputs gradients) {
                gradients[1][0] = 0;
                for (size_t i = 0; i < in[0].size(); ++i) {
                  gradients[0][i] = dy[0][i] * in[1][0] * p * std::pow(in[0][i], p - 1);
                  gradients[1][0] += dy[0][i] * std::pow(in[0][i], p);
                }
              }};
}

class OwnLayer : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { api::RegisterLayer("WeightedPower", MakeWeightedPower); }

  std::string NetWith(const std::string& settings) const {
    return folder_.Write("net.prototxt", R"(
      layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 2, 3, 3] } } }
      layer { name: "conv" type: "Convolution" bottom: "x" top: "conv"
              convolution_param { num_output: 2 kernel_size: 2 weight_filler { type: "xavier" } } }
      layer { name: "tanh" type: "TanH" bottom: "conv" top: "conv" }
      layer { name: "power" type: "WeightedPower" bottom: "conv" top: "y" )" +
                                             settings + R"( }
      layer { name: "loss" type: "Reduction" bottom: "y" top: "loss" loss_weight: 2 })");
  }

  static std::vector<float> Image() {
    std::vector<float> x(18);
    for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));
    return x;
  }

  const TempDir folder_;
  const api::Session session_{TestSession()};
};

constexpr const char* kSquare = R"(python_param { param_str: "2" })";

TEST_F(OwnLayer, HasGradientsThatMatchCentralDifferences) {
  api::Net net(session_, NetWith(kSquare));
  net.SetInput("x", Image());
  net.Forward();
  const api::Gradients gradients = net.Backward({.blobs = {"x", "y"}});
  EXPECT_THAT(gradients.blobs.at("y").values, ::testing::Each(2));

  const auto expect_slopes = [&](const std::vector<float>& values, const auto& set,
                                 const api::Blob& gradient) {
    constexpr float kStep = 0.01F;
    for (size_t i = 0; i < values.size(); ++i) {
      float slope = 0;
      for (const float side : {1.0F, -1.0F}) {
        std::vector<float> moved = values;
        moved[i] += side * kStep;
        set(moved);
        slope += side * 2 * net.Forward().at("loss").values[0] / (2 * kStep);
      }
      EXPECT_NEAR(gradient.values[i], slope, 2e-3) << i;
    }
    set(values);
  };
  expect_slopes(
      Image(), [&](const auto& x) { net.SetInput("x", x); }, gradients.blobs.at("x"));
  for (const char* layer : {"conv", "power"}) {
    expect_slopes(
        net.Parameters(layer)[0].values, [&](const auto& w) { net.SetParameter(layer, 0, w); },
        gradients.parameters.at(layer)[0]);
  }
}

TEST_F(OwnLayer, IsTrainedSavedAndLoaded) {
  const std::string model = NetWith(kSquare);
  api::Solver solver(
      session_,
      folder_.Write(
          "solver.prototxt",
          "net: '" + model + "' base_lr: 0.1 lr_policy: 'fixed' snapshot_after_train: false"),
      {.keep_last_batch = true});
  api::Net& net = solver.train_net();
  net.SetInput("x", Image());
  solver.Step();
  // The loss is 2 sum(y) = 2 w sum(conv^2), at w = 0.5.
  const std::vector<float> y = net.Blobs({"y"}).at("y").values;
  EXPECT_NEAR(2 * std::reduce(y.begin(), y.end()), solver.loss(), 1e-5);
  const float update = 0.1F * solver.loss() / 0.5F;
  EXPECT_THAT(solver.LastUpdate("power")[0].values, ElementsAre(FloatNear(update, 1e-5F)));

  for (const char* name : {"saved.caffemodel", "saved.h5"}) {
    net.Save(folder_.Path(name));
    api::Net other(session_, model);
    other.LoadWeights(folder_.Path(name));
    EXPECT_THAT(other.Parameters("power")[0].values, ElementsAre(FloatNear(0.5F - update, 1e-5F)));
    EXPECT_NO_THROW(other.Save(folder_.Path(name))) << "over the weights that it has loaded";
  }
  EXPECT_THAT(ApiErrorOf([&] { net.Save(model); }), testing::HasSubstr("is no .caffemodel"));
}

TEST_F(OwnLayer, KeepsItsLastBatchThroughEdits) {
  api::Net net(session_, NetWith(kSquare));
  EXPECT_FALSE(net.has_batch());
  net.SetInput("x", Image());
  const std::vector<float> y = net.Forward({"y"}).at("y").values;
  net.SetParameter("power", 0, std::vector{7.0F});
  net.SetInput("x", std::vector<float>(36), {2, 2, 3, 3});
  EXPECT_THAT(net.Blobs({"y"}).at("y").values, Pointwise(FloatNear(1e-6F), y));
  const std::vector<float> ones(y.size(), 1);
  const api::Gradients seeded = net.Backward({.gradients = {{"y", ones}}, .losses = false});
  EXPECT_NEAR(seeded.parameters.at("power")[0].values[0], std::reduce(y.begin(), y.end()) / 0.5,
              1e-5);
  EXPECT_THAT(net.Parameters("power")[0].values, ElementsAre(7));
}

TEST_F(OwnLayer, AndBadCallsGiveErrorsThatNameTheirPlace) {
  EXPECT_THAT(
      ApiErrorOf([&] { api::Net(session_, NetWith("")); }),
      HasSubstr(R"(net.prototxt:6: error: layer "power" (WeightedPower): it has no power)"));
  EXPECT_THAT(ApiErrorOf([] { api::RegisterLayer("ReLU", MakeWeightedPower); }),
              HasSubstr("is taken"));
  api::Net net(session_, NetWith(kSquare));
  const std::vector<float> two(2);
  EXPECT_THAT(ApiErrorOf([&] { net.Backward(); }), HasSubstr("call Forward first"));
  net.Forward();
  EXPECT_THAT(ApiErrorOf([&] { net.Backward({.blobs = {"convv"}}); }), HasSubstr("did you mean"));
  EXPECT_THAT(ApiErrorOf([&] {
                net.Backward({.gradients = {{"y", two}}});
              }),
              HasSubstr("is 1x2x2x2, but"));
  EXPECT_THAT(ApiErrorOf([&] { net.SetParameter("power", 0, two); }),
              HasSubstr("is given 2 values"));
  EXPECT_THAT(ApiErrorOf([&] { net.SetParameter("tanh", 0, two); }), HasSubstr("has no blob 0"));

  api::Net bare(session_,
                folder_.Write("bare.prototxt", std::string(R"(input: "x" input_shape { dim: 1 }
      layer { name: "power" type: "WeightedPower" bottom: "x" top: "y" )") +
                                                   kSquare + "}"));
  bare.SetInput("x", std::vector{101.0F});
  EXPECT_THAT(ApiErrorOf([&] { bare.Forward(); }),
              HasSubstr(R"(layer "power" (WeightedPower): too large)"));
}

}  // namespace
}  // namespace doppio::test
