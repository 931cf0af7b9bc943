// Host layers in training, against sums in double precision.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>

#include "api/api_support.h"
#include "runtime/sample_layers.h"
#include "support/compare.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int kRows = 4;  // In a batch.

// Two values of each record go to two hidden ones, through the layers under test, and to one.
std::string SandwichOf(const std::string& filling, const std::string& first_fields = "") {
  return Layer("MemoryData", "", "x label",
               "memory_data_param { batch_size: 4 channels: 2 height: 1 width: 1 }") +
         Layer("InnerProduct", "x", "hidden",
               "inner_product_param { num_output: 2 bias_term: false } "
               "blobs { data: [0.5, -0.25, 0.75, 1] }" +
                   first_fields) +
         filling +
         Layer("InnerProduct", "inner", "y",
               "inner_product_param { num_output: 1 bias_term: false } blobs { data: [1, -0.5] }") +
         Layer("EuclideanLoss", "y target", "loss");
}

struct SandwichRecords {
  // The first row of each batch is chosen, so that none is left empty.
  SandwichRecords() {
    for (size_t row = 0; row < labels.size(); row += kRows) labels[row] = 0.5F;
  }

  Floats values = SomeFloats(int64_t{2} * 7 * kRows, 1);
  Floats labels = SomeFloats(int64_t{7} * kRows, 2);
};

// The same net. Its weights are four of the first layer, the gain, and two of the last layer.
struct SandwichInDoubles {
  bool drifts = false;
  bool chooses = false;
  std::array<double, 7> w{0.5, -0.25, 0.75, 1, drifts ? 1.5 : 1, 1, -0.5};
  double loss = 0;

  void Step(const SandwichRecords& records, int step, int ranks, int iter_size) {
    const int shards = ranks * iter_size;
    std::array<double, 7> gradient{};
    loss = 0;
    for (int shard = 0; shard < shards; ++shard) {
      const double drift = drifts ? (step * iter_size + shard % iter_size) / 10.0 : 0;
      std::vector<size_t> rows;
      for (int i = 0; i < kRows; ++i) {
        const size_t row = ((step * shards + shard) * kRows + i) % records.labels.size();
        if (!chooses || records.labels[row] > 0) rows.push_back(row);
      }
      const double share = 1.0 / static_cast<double>(rows.size()) / shards;
      for (const size_t row : rows) {
        const float* x = &records.values[2 * row];
        const std::array hidden{w[0] * x[0] + w[1] * x[1], w[2] * x[0] + w[3] * x[1]};
        const std::array inner{w[4] * hidden[0] + drift, w[4] * hidden[1] + drift};
        const double error = w[5] * inner[0] + w[6] * inner[1] - records.labels[row];
        loss += share * error * error / 2;
        for (size_t j = 0; j < 2; ++j) {
          gradient[2 * j] += share * error * w[5 + j] * w[4] * x[0];
          gradient[2 * j + 1] += share * error * w[5 + j] * w[4] * x[1];
          gradient[4] += drifts ? share * error * w[5 + j] * hidden[j] : 0;
          gradient[5 + j] += share * error * inner[j];
        }
      }
    }
    for (size_t i = 0; i < w.size(); ++i) w[i] -= 0.1 * gradient[i];
  }

  Doubles Weights() const {
    Doubles weights(w.begin(), w.end());
    if (!drifts) weights.erase(weights.begin() + 4);
    return weights;
  }
};

void ExpectTrainingLike(SandwichInDoubles reference, const std::string& filling) {
  const SandwichRecords records;
  for (const int iter_size : {1, 2}) {
    SandwichInDoubles expected = reference;
    api::Solver solver =
        SolverOf(SandwichOf(filling), fmt::format("iter_size: {} display: 2", iter_size));
    solver.train_net().SetMemoryData("x", records.values, records.labels);
    for (int step = 0; step < 5; ++step) {
      solver.Step(1);
      expected.Step(records, step, SharedSession().ranks(), iter_size);
      EXPECT_NEAR(solver.loss(), expected.loss, 1e-5) << "step " << step;
    }
    EXPECT_LT(RelativeError(AllWeights(solver.train_net()), expected.Weights()), 1e-5);
    const int passes = 5 * iter_size;
    EXPECT_EQ(CallsOf("inner"), (Calls{1, 1 + passes, passes, passes}));
  }
}

const std::string kLabelAsTarget = Layer("Split", "label", "target");

TEST(HostLayer, KeepsItsStateAndLearnsInTheMiddleOfANet) {
  ExpectTrainingLike({.drifts = true}, Layer("Drift", "hidden", "inner") + kLabelAsTarget);
}

TEST(HostLayer, MakesABatchWhoseSizeDependsOnTheData) {
  ExpectTrainingLike({.chooses = true}, Layer("Choose", "hidden label", "inner target"));
}

TEST(HostLayer, FollowsAnotherOne) {
  ExpectTrainingLike(
      {.drifts = true, .chooses = true},
      Layer("Drift", "hidden", "hidden") + Layer("Choose", "hidden label", "inner target"));
}

TEST(HostLayer, DoesNotGoBackwardIfNothingBelowItLearns) {
  const SandwichRecords records;
  const std::string pass = Layer("Pass", "hidden", "inner") + kLabelAsTarget;
  const std::string stop =
      Layer("Pass", "hidden", "inner", "propagate_down: false") + kLabelAsTarget;
  for (const std::string& net : {SandwichOf(pass, " param { lr_mult: 0 }"), SandwichOf(stop)}) {
    api::Solver solver = SolverOf(net, "");
    solver.train_net().SetMemoryData("x", records.values, records.labels);
    solver.Step(3);
    EXPECT_EQ(CallsOf("inner"), (Calls{1, 4, 3, 0}));
    EXPECT_EQ(solver.train_net().Parameters("hidden")[0].values, (Floats{0.5, -0.25, 0.75, 1}));
    EXPECT_NE(solver.train_net().Parameters("y")[0].values, (Floats{1, -0.5}));
  }
}

TEST(HostLayer, IsNotCalledAgainWhenBlobsAreRead) {
  const SandwichRecords records;
  api::Solver solver = SolverOf(SandwichOf(Layer("Drift", "hidden", "inner") + kLabelAsTarget), "",
                                {.keep_last_batch = true});
  api::Net& net = solver.train_net();
  net.SetMemoryData("x", records.values, records.labels);
  solver.Step(2);
  const Floats before = AllWeights(net);
  solver.Step(1);
  const auto blobs = net.Blobs({"hidden", "inner", "y"});
  for (size_t row = 0; row < kRows; ++row) {
    const float* inner = &blobs.at("inner").values[2 * row];
    EXPECT_NEAR(inner[0], before[4] * blobs.at("hidden").values[2 * row] + 0.2, 1e-6);
    EXPECT_NEAR(blobs.at("y").values[row], before[5] * inner[0] + before[6] * inner[1], 1e-6);
  }
  EXPECT_EQ(CallsOf("inner"), (Calls{1, 4, 3, 3}));
}

TEST(HostLayer, IsALoss) {
  api::Solver solver = SolverOf(
      Layer("Parameter", "", "w", "parameter_param { shape { dim: 2 } } blobs { data: [1, -2] }") +
          Layer("Squares", "w", "loss", "loss_weight: 3"),
      "");
  solver.Step(1);
  EXPECT_FLOAT_EQ(solver.loss(), 7.5);
  EXPECT_LT(RelativeError(AllWeights(solver.train_net()), Doubles{0.7, -1.4}), 1e-6);
}

TEST(HostLayer, OfATestNetSeesEachBatchOnceOverAllRanks) {
  // With statistics to add, which a rank without a batch must take part in.
  const std::string net =
      Input("x", {2, 1}) + Dense("x", "y", 1) +
      Layer("Pass", "y", "seen", "include { phase: TEST }") +
      Layer("BatchNorm", "y", "norm", "batch_norm_param { use_global_stats: false }") +
      Layer("EuclideanLoss", "norm x", "loss");
  api::Solver solver = SolverOf(net, "test_iter: 1 test_interval: 1");
  solver.Step(2);
  const int batches = SharedSession().rank() == 0 ? 2 : 0;
  EXPECT_EQ(CallsOf("seen"), (Calls{1, 1 + batches, batches, 0}));
}

TEST(HostLayer, LeavesStatisticsWholeThatALaterLayerReads) {
  const std::string shared = "param { name: 'a' } param { name: 'b' } param { name: 'c' } ";
  api::Solver solver = SolverOf(
      Input("x", {2, 1}) + Layer("BatchNorm", "x", "y", shared) + Layer("Scale", "y", "y") +
          Layer("Pass", "y", "z") +
          Layer("BatchNorm", "z", "w", shared + "batch_norm_param { use_global_stats: true }") +
          Layer("EuclideanLoss", "w x", "loss"),
      "");
  solver.train_net().SetInput("x", Floats{1, 5});
  solver.Step(1);
  const std::vector<api::Blob> sums = solver.train_net().Parameters("y");
  EXPECT_NEAR(sums[0].values[0] / sums[2].values[0], 3, 1e-5);
}

TEST(HostLayer, GoesBackwardOverItsLastBatchThoughShapesWereAskedFor) {
  api::Net net = NetOf(Input("x", {1, 2}) + Layer("Squares", "x", "loss", "loss_weight: 1"));
  net.SetInput("x", Floats{3, 4});
  net.Forward();
  net.SetInput("x", Floats(4), {2, 2});
  EXPECT_EQ(net.blob_shapes().at("x")[0], 2);
  EXPECT_EQ(net.shape_of("x")[0], 1);
  EXPECT_EQ(net.Backward({.blobs = {"x"}}).blobs.at("x").values, (Floats{3, 4}));
}

TEST(HostLayer, NamesItsFaults) {
  if (SharedSession().ranks() > 1) return;  // A failure would end the session.
  const auto error_with = [](const char* settings) {
    api::Net net =
        NetOf(Input("x", {1, 2}) +
              Layer("Pass", "x", "y", fmt::format("python_param {{ param_str: '{}' }}", settings)) +
              Relu("y"));
    return ApiErrorOf([&] {
      net.Forward();
      net.Forward();
    });
  };
  EXPECT_THAT(error_with("fail"),
              AllOf(HasSubstr("net.prototxt:2"), HasSubstr("in Forward: out of order")));
  EXPECT_THAT(error_with("short"), HasSubstr("Forward has left a blob of 1x2 with 1 values"));
  EXPECT_THAT(error_with("empty"), HasSubstr("its top \"y\" is 0x2"));
  EXPECT_THAT(ApiErrorOf([] {
                NetOf(Input("x", {1, 2}) +
                      Layer("Pass", "x", "y", "python_param { param_str: 'empty at first' }") +
                      Layer("Reshape", "y", "z", "reshape_param { shape { dim: [0, -1] } }"));
              }),
              HasSubstr("its top \"y\" is 0x2"));
  const std::string pass = Layer("Pass", "hidden", "inner") + kLabelAsTarget;
  EXPECT_THAT(ApiErrorOf([&] {
                SolverOf(SandwichOf(pass), "", {.global_batch = 4, .reproducible = true});
              }),
              HasSubstr("--reproducible cannot go with a host layer"));
  const std::string shared = "param { name: 'a' } param { name: 'b' } param { name: 'c' }";
  EXPECT_THAT(ApiErrorOf([&] {
                NetOf(Input("x", {2, 2}) + Layer("BatchNorm", "x", "y", shared) +
                          Layer("Pass", "y", "z") + Layer("BatchNorm", "z", "w", shared),
                      {.phase = api::Phase::kTrain});
              }),
              HasSubstr("host layer \"z\" lies between"));
}

}  // namespace
}  // namespace doppio::test
