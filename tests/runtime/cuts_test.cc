// A net gives the same results wherever it is cut.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <utility>

#include "api/api_support.h"
#include "runtime/sample_layers.h"
#include "support/compare.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

struct BranchyLayer {
  std::string text;
  std::string name;
  std::string top;
};

// All that the passes fuse, share or lay within another blob, so that some cut parts each of them.
std::vector<BranchyLayer> BranchyLayers() {
  const auto conv = [](const char* bottom, const char* top, int kernel, const char* fields = "") {
    return BranchyLayer{
        Conv(
            bottom, top,
            fmt::format("num_output: 16 kernel_size: {} pad: {} weight_filler {{ type: 'xavier' }}",
                        kernel, kernel / 2),
            fields),
        top, top};
  };
  const auto in_place = [](const std::string& type, const std::string& blob,
                           const char* fields = "") {
    return BranchyLayer{Layer(type, blob, blob, fields), blob + "/" + type, blob};
  };
  const auto other = [](const char* type, const char* bottoms, const char* top,
                        const char* fields = "") {
    return BranchyLayer{Layer(type, bottoms, top, fields), top, top};
  };
  const char* dense = "inner_product_param { num_output: 3 weight_filler { type: 'xavier' } }";
  return {{Layer("MemoryData", "", "x label",
                 "memory_data_param { batch_size: 4 channels: 3 height: 6 width: 6 }"),
           "x", "x"},
          conv("x", "a", 3),
          in_place("BatchNorm", "a"),
          in_place("Scale", "a", "scale_param { bias_term: true }"),
          in_place("ReLU", "a"),
          conv("a", "b", 3, "param { name: 'tied' }"),
          in_place("ReLU", "b"),
          conv("b", "c", 3, "param { name: 'tied' }"),
          other("Eltwise", "a c", "sum"),
          in_place("ReLU", "sum"),
          other("InnerProduct", "sum", "early", dense),
          other("SoftmaxWithLoss", "early label", "early_loss", "loss_weight: 0.3"),
          conv("sum", "left", 1),
          conv("sum", "right", 3),
          other("Concat", "left right", "both"),
          in_place("ReLU", "both"),
          other("Pooling", "both", "pool", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"),
          other("Flatten", "pool", "flat"),
          in_place("Dropout", "flat"),
          other("InnerProduct", "flat", "score", dense),
          other("SoftmaxWithLoss", "score label", "loss")};
}

// With a host layer that changes nothing after each of the layers in `cuts`.
std::string BranchyNet(const std::vector<size_t>& cuts = {}) {
  std::string text;
  const std::vector<BranchyLayer> layers = BranchyLayers();
  for (size_t i = 0; i < layers.size(); ++i) {
    text += layers[i].text;
    if (std::ranges::count(cuts, i) == 0) continue;
    text += fmt::format("layer {{ name: 'cut{0}' type: 'Pass' bottom: '{1}' top: '{1}' }}\n", i,
                        layers[i].top);
  }
  return text;
}

const Floats kBranchyImages = SomeFloats(int64_t{4} * 3 * 6 * 6, 5);
const Floats kBranchyLabels = {0, 2, 1, 2};

api::Solver BranchySolver(const std::vector<size_t>& cuts = {}) {
  api::Solver solver = SolverOf(BranchyNet(cuts), "iter_size: 2 momentum: 0.9 base_lr: 0.02");
  solver.train_net().SetMemoryData("x", kBranchyImages, kBranchyLabels);
  return solver;
}

TEST(Cuts, ChangeNoStepOfTraining) {
  api::Solver whole = BranchySolver();
  whole.Step(2);
  std::vector<std::vector<size_t>> cases(1);
  for (size_t layer = 0; layer < BranchyLayers().size(); ++layer) {
    cases[0].push_back(layer);
    cases.push_back({layer});
  }
  for (const std::vector<size_t>& cuts : cases) {
    api::Solver cut = BranchySolver(cuts);
    cut.Step(2);
    SCOPED_TRACE(::testing::PrintToString(cuts));
    EXPECT_NEAR(cut.loss(), whole.loss(), 1e-5);
    EXPECT_LT(RelativeError(AllWeights(cut.train_net()), AllWeights(whole.train_net())), 1e-5);
  }
}

Floats AllGradients(const api::Gradients& gradients) {
  Floats all;
  for (const auto& [layer, blobs] : gradients.parameters) {
    for (const api::Blob& blob : blobs)
      all.insert(all.end(), blob.values.begin(), blob.values.end());
  }
  for (const auto& [name, blob] : gradients.blobs)
    all.insert(all.end(), blob.values.begin(), blob.values.end());
  return all;
}

TEST(Cuts, ChangeNoBlobAndNoGradientThatAProgramReads) {
  const api::BackwardOptions wanted{.blobs = {"x", "a", "c", "right", "pool"}};
  const std::vector<std::string> names = {"a", "c", "left", "both", "score"};
  api::Solver whole = BranchySolver();
  whole.train_net().Forward();
  const Floats expected = AllGradients(whole.train_net().Backward(wanted));
  for (const std::vector<size_t>& cuts : {std::vector<size_t>{2}, {6, 12}, {9, 10, 16}}) {
    api::Solver cut = BranchySolver(cuts);
    cut.train_net().Forward();
    EXPECT_LT(RelativeError(AllGradients(cut.train_net().Backward(wanted)), expected), 1e-5);
    for (const auto& [name, blob] : cut.train_net().Blobs(names)) {
      EXPECT_LT(RelativeError(blob.values, whole.train_net().Blobs(names).at(name).values), 1e-5)
          << name;
    }
  }
}

TEST(Cuts, LetAPassStopAndGoOnAtEveryLayer) {
  std::vector<BranchyLayer> layers = BranchyLayers();
  // Each call draws other masks.
  std::erase_if(layers, [](const BranchyLayer& layer) { return layer.name == "flat/Dropout"; });
  std::string text;
  for (const BranchyLayer& layer : layers) text += layer.text;
  api::Solver solver = SolverOf(text, "");
  api::Net& net = solver.train_net();
  const Floats zeros(kBranchyImages.size());
  net.SetMemoryData("x", kBranchyImages, kBranchyLabels);
  const Floats loss = net.Forward().at("loss").values;
  const Floats gradients = AllGradients(net.Backward({.blobs = {"x"}}));
  for (int i = 1; i < std::ssize(layers); ++i) {
    SCOPED_TRACE(layers[i].name);
    net.SetMemoryData("x", zeros, kBranchyLabels);
    net.Forward();  // So that no blob is right by chance.
    net.SetMemoryData("x", kBranchyImages, kBranchyLabels);
    const int last = static_cast<int>(layers.size()) - 1;
    net.ForwardFromTo(0, i - 1);
    EXPECT_LT(RelativeError(net.ForwardFromTo(i, last).at("loss").values, loss), 1e-5);
    EXPECT_LT(RelativeError(AllGradients(net.Backward({.blobs = {"x"}})), gradients), 1e-5);
  }
}

TEST(Cuts, LetABackwardPassStopAndGoOnAtEveryLayer) {
  api::Solver solver = BranchySolver();
  api::Net& net = solver.train_net();
  net.Forward();
  const std::vector<std::string> names = net.blob_names();
  const api::Gradients expected = net.Backward({.blobs = names});
  const int last = static_cast<int>(BranchyLayers().size()) - 1;
  for (int cut = 1; cut <= last; ++cut) {
    SCOPED_TRACE(cut);
    net.BackwardFromTo(last, cut);
    const Floats first_weights = net.BackwardFromTo(cut - 1, 0).at("a")[0].values;
    if (cut > 1) {
      EXPECT_LT(RelativeError(first_weights, expected.parameters.at("a")[0].values), 1e-5);
    }
    for (const char* name : {"x", "a", "sum", "both"}) {
      EXPECT_LT(RelativeError(net.Diffs({name}).at(name).values, expected.blobs.at(name).values),
                1e-5)
          << name;
    }
  }
}

// Each layer's result can be told from its digits.
const std::string kChain =
    Input("x", {1, 2}) + Layer("Power", "x", "a", "power_param { scale: 2 }") +
    Layer("Scale", "a", "b", "blobs { data: [3, 5] }") +
    Layer("Power", "b", "b", "power_param { power: 2 }") + Layer("Eltwise", "a b", "c") +
    Layer("Power", "c", "d", "power_param { shift: 1000 }");

enum ChainLayer { kX, kA, kB, kSquare, kC, kD };

TEST(Cuts, RunFromOneLayerToAnotherWithABlobWrittenBetween) {
  api::Net net = NetOf(kChain);
  const auto own = static_cast<float>(1 + SharedSession().rank());
  net.SetInput("x", Floats{own, 2});
  EXPECT_THAT(net.ForwardFromTo(kX, kB, {"b"}), ElementsAre(Key("b")));
  EXPECT_THAT(net.Blobs({"b"}).at("b").values, ElementsAre(6 * own, 20));  // Not yet squared.
  EXPECT_THAT(net.Blobs({"d"}).at("d").values, ElementsAre(0, 0));

  net.SetBlob("b", Floats{-1, 3}, {1, 2});
  EXPECT_THAT(net.ForwardFromTo(kSquare, kC, {"c"}).at("c").values, ElementsAre(2 * own + 1, 13));
  EXPECT_THAT(net.Blobs({"b"}).at("b").values, ElementsAre(1, 9));
  EXPECT_THAT(net.Blobs({"d"}).at("d").values, ElementsAre(0, 0));

  // As in Caffe, the gradient goes on into the layer whose top was written.
  const Floats seed{1, 10};
  net.SetDiff("c", seed);
  EXPECT_TRUE(net.BackwardFromTo(kC, kSquare).at("b")[0].values.empty());
  EXPECT_THAT(net.Diffs({"b"}).at("b").values, ElementsAre(-2, 60));
  EXPECT_THAT(net.Diffs({"a"}).at("a").values, ElementsAre(1, 10));
  const api::Gradients all = net.Backward({.gradients = {{"c", seed}}, .blobs = {"x"}});
  EXPECT_THAT(all.blobs.at("x").values, ElementsAre(2 * (1 - 2 * 3), 2 * (10 + 60 * 5)));
  EXPECT_THAT(all.parameters.at("b")[0].values, ElementsAre(-2 * 2 * own, 60 * 4));

  net.SetBlob("c", Floats{1, 2, 3}, {3});
  EXPECT_THAT(net.ForwardFromTo(kD, kD).at("d").values, ElementsAre(1001, 1002, 1003));
  EXPECT_THAT(net.Forward().at("d").values, ElementsAre(1000 + 2 * own + 36 * own * own, 1404));
}

TEST(Cuts, LeaveTheLayersAfterTheEndUnshaped) {
  api::Net net = NetOf(kChain);
  net.SetInput("x", Floats{1, 2, 3}, {1, 3});
  EXPECT_THAT(net.ForwardFromTo(kX, kA, {"a"}).at("a").values, ElementsAre(2, 4, 6));
  EXPECT_THAT(ApiErrorOf([&] { net.Forward(); }), HasSubstr("these bottoms would need 3"));
  EXPECT_THAT(ApiErrorOf([&] { net.ForwardFromTo(kC, kA); }), HasSubstr("comes after"));
  EXPECT_THAT(ApiErrorOf([&] { net.ForwardFromTo(kX, 6); }), HasSubstr("no layer 6"));
  EXPECT_THAT(ApiErrorOf([&] { net.SetBlob("a", Floats{1}, {2}); }), HasSubstr("1 values"));
  EXPECT_THAT(net.ForwardFromTo(kA, kA, {"a"}).at("a").values, ElementsAre(2, 4, 6));
}

TEST(Cuts, ComputeABlobAgainFromTheRecurrentStateThatItHad) {
  const std::string text = Input("x", {1, 1, 2}) + Input("go_on", {1, 1}) +
                           Layer("LSTM", "x go_on", "h",
                                 "recurrent_param { num_output: 2 weight_filler { value: 0.5 } }") +
                           Layer("Power", "h", "y", "power_param { scale: 2 }");
  api::Net net = NetOf(text);
  net.SetInput("x", Floats{1, 2});
  net.SetInput("go_on", Floats{1});
  float before = 0;
  for (int step = 0; step < 3; ++step) {
    const float y = net.Forward().at("y").values[0];
    EXPECT_GT(y, std::exchange(before, y));
    EXPECT_FLOAT_EQ(2 * net.Blobs({"h"}).at("h").values[0], y);
  }
}

TEST(Cuts, TakeNoRecordForAPassThatStartsAfterItsSource) {
  const TempDir dir;
  std::vector<StoreRecord> records(9);
  for (uint8_t i = 0; i < 9; ++i) records[i] = {{i}};
  WriteStore(dir.Path("db"), {1, 1, 1}, records);
  api::Net net =
      NetOf(Layer("Data", "", "x",
                  fmt::format("data_param {{ source: '{}' batch_size: 1 }}", dir.Path("db"))) +
            Layer("MemoryData", "", "m label",
                  "memory_data_param { batch_size: 1 channels: 1 height: 1 width: 1 }") +
            Layer("Eltwise", "x m", "y"));
  const Floats tens{0, 10, 20, 30, 40, 50, 60, 70, 80};
  net.SetMemoryData("m", tens, tens);
  for (int step = 0; step < 3; ++step) {
    const int record = step * SharedSession().ranks() + SharedSession().rank();
    EXPECT_THAT(net.Forward().at("y").values, ElementsAre(11 * record));
    net.SetBlob("x", Floats{0.5}, {1, 1, 1, 1});
    EXPECT_THAT(net.ForwardFromTo(2, 2).at("y").values, ElementsAre(10 * record + 0.5));
  }
}

}  // namespace
}  // namespace doppio::test
