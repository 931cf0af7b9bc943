// The solver's fields on one process, and the Plans that a net keeps.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "device/cpu/cpu_device.h"
#include "support/expect_error.h"
#include "support/tiny_job.h"
#include "train/net.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(Solver, FollowsEachRatePolicy) {
  const struct {
    const char* policy;
    const char* fields;
    double (*factor)(double t);
  } kCases[] = {
      {"fixed", "", [](double) { return 1.0; }},
      {"step", "gamma: 0.5 stepsize: 2", [](double t) { return std::pow(0.5, std::floor(t / 2)); }},
      {"multistep", "gamma: 0.1 stepvalue: [1, 4]",
       [](double t) { return t < 1 ? 1 : (t < 4 ? 0.1 : 0.01); }},
      {"exp", "gamma: 0.9", [](double t) { return std::pow(0.9, t); }},
      {"inv", "gamma: 0.5 power: 0.75", [](double t) { return std::pow(1 + 0.5 * t, -0.75); }},
      {"poly", "power: 2", [](double t) { return (1 - t / 6) * (1 - t / 6); }},
      {"sigmoid", "gamma: -1 stepsize: 3", [](double t) { return 1 / (1 + std::exp(t - 3)); }},
  };
  const TinyJob job;
  for (const auto& [policy, fields, factor] : kCases) {
    const std::string log = job.Train("run", fmt::format(R"(lr_policy: "{}" {})", policy, fields));
    const std::vector<float> rates = NumbersAfter(log, ", lr = ");
    ASSERT_THAT(rates, SizeIs(6)) << policy;
    for (int t = 0; t < 6; ++t) {
      // The log has six digits.
      EXPECT_NEAR(rates[t] / (0.02 * factor(t)), 1, 1e-5) << policy << " at " << t;
    }
    EXPECT_THAT(Messages(log, 'W'), IsEmpty()) << policy;
  }
}

TEST(Solver, ShowsTheMeanOfTheLastLosses) {
  const TinyJob job;
  const std::vector<float> each = NumbersAfter(job.Train("run"), "iters), loss = ");
  const std::vector<float> mean =
      NumbersAfter(job.Train("run", "average_loss: 2"), "iters), loss = ");
  ASSERT_THAT(each, SizeIs(6));
  ASSERT_THAT(mean, SizeIs(6));
  EXPECT_EQ(mean[0], each[0]);
  for (int t = 1; t < 6; ++t) EXPECT_NEAR(mean[t], (each[t - 1] + each[t]) / 2, 2e-5) << t;
}

TEST(Solver, StartsFromTheGivenWeights) {
  const struct {
    const char* why;
    const char* fields;
    const char* flags;
    const char* expected;
  } kCases[] = {
      {"the solver's field", R"(weights: "a_iter_3.caffemodel")", "", "a_iter_3.caffemodel"},
      {"the later file wins", R"(weights: "a_iter_3.caffemodel,a_iter_6.caffemodel")", "",
       "a_iter_6.caffemodel"},
      {"the flag replaces the field", R"(weights: "absent")", "--weights=a_iter_6.caffemodel",
       "a_iter_6.caffemodel"},
  };
  const TinyJob job;
  job.Train("a", "snapshot: 3");
  for (const auto& [why, fields, flags, expected] : kCases) {
    job.Train("b", fmt::format("max_iter: 0 {}", fields), 1, flags);
    EXPECT_EQ(job.Weights("b_iter_0.caffemodel"), job.Weights(expected)) << why;
  }
}

TEST(Solver, NamesItsSnapshots) {
  const struct {
    const char* why;
    const char* prefix;
    const char* fields;
    const char* files;
  } kCases[] = {
      {"no prefix", "", "", "./solver_iter_6.caffemodel ./solver_iter_6.solverstate"},
      {"a missing folder is made", "out/deep/run", "",
       "./out/deep/run_iter_6.caffemodel ./out/deep/run_iter_6.solverstate"},
      {"a folder as the prefix", "out/", "snapshot_format: HDF5",
       "./out/solver_iter_6.caffemodel.h5 ./out/solver_iter_6.solverstate.h5"},
      {"no closing snapshot", "a", "snapshot: 4 snapshot_after_train: false",
       "./a_iter_4.caffemodel ./a_iter_4.solverstate"},
      {"the last periodic one is not written twice", "a", "snapshot: 6",
       "./a_iter_6.caffemodel ./a_iter_6.solverstate"},
  };
  for (const auto& [why, prefix, fields, files] : kCases) {
    const TinyJob job;
    EXPECT_EQ(CountOf(job.Train(prefix, fields), "Snapshotting to"), 1) << why;
    EXPECT_EQ(
        RunShell(job.path(), "find . -name '*_iter_*' -o -name '*.tmp' | sort | xargs").output,
        fmt::format("{}\n", files))
        << why;
  }
}

TEST(Solver, SnapshotDiffHoldsTheLastUpdate) {
  const TinyJob job;
  job.Train("run", "snapshot: 5 snapshot_diff: true");
  job.Train("plain");
  const auto first_filters = [&](const char* file) {
    caffe::NetParameter net;
    EXPECT_TRUE(net.ParseFromString(job.Read(file)));
    return net.layer(1).blobs(0);
  };
  const caffe::BlobProto before = first_filters("run_iter_5.caffemodel");
  const caffe::BlobProto after = first_filters("run_iter_6.caffemodel");
  ASSERT_EQ(after.diff_size(), 5 * 3 * 3 * 3);
  for (int i = 0; i < after.diff_size(); ++i) {
    EXPECT_NEAR(after.diff(i), before.data(i) - after.data(i), 1e-7) << i;
  }
  EXPECT_EQ(first_filters("plain_iter_6.caffemodel").diff_size(), 0);
}

TEST(Solver, StopsWhenItDivergesAndKeepsOnlyFiniteSnapshots) {
  const TinyJob job;
  const ProcessResult result = job.Caffe(
      "train --solver=solver.prototxt --set='base_lr: 1e4 max_iter: 50 display: 0 snapshot: 1'",
      {.ranks = 2});
  EXPECT_EQ(result.status, 1);
  const std::vector<float> stop = NumbersAfter(result.output, " at iteration ");
  ASSERT_THAT(stop, SizeIs(1)) << result.output;
  int written = 0;
  for (int t = 1; job.Has(fmt::format("solver_iter_{}.caffemodel", t)); ++t) {
    for (const float value : job.Weights(fmt::format("solver_iter_{}.caffemodel", t))) {
      ASSERT_TRUE(std::isfinite(value)) << t;
    }
    written = t;
  }
  EXPECT_GE(written, 1);
  EXPECT_LE(written, stop[0]);
}

TEST(Net, CompilesEachRequestOnce) {
  Team team(World{}, CoreShare{});
  const std::unique_ptr<Device> device = MakeCpuDevice({});
  Job job{.team = team, .device = *device};
  const NetDefinition file = ParseNet(R"(
    layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 2 dim: 3 } } }
    layer { name: "fc" type: "InnerProduct" bottom: "x" top: "hidden"
            inner_product_param { num_output: 4 } }
    layer { name: "relu" type: "ReLU" bottom: "hidden" top: "y" })",
                                      "net");
  Net net(job, SelectLayers(file, {}));
  const auto results = [](const CompiledNet& compiled) {
    std::vector<std::string> all;
    all.reserve(compiled.plan.graph.results.size());
    for (const Graph::Blob& blob : compiled.plan.graph.results) {
      all.push_back(blob.name + " " + compiled.plan.graph.shape(blob.value).ToString());
    }
    return all;
  };

  const CompiledNet& as_written = net.PlanFor({});
  const PlanRequest larger{.input_shapes = {{"x", Shape{5, 3}}}};
  const CompiledNet& reshaped = net.PlanFor(larger);
  EXPECT_THAT(results(as_written), ElementsAre("y 2x4"));
  EXPECT_THAT(results(reshaped), ElementsAre("y 5x4"));
  EXPECT_THAT(results(net.PlanFor({.keep = {"hidden"}})), ElementsAre("y 2x4", "hidden 2x4"));
  for (int attempt = 0; attempt < 2; ++attempt) {  // A failure is not cached as a Plan.
    EXPECT_THAT(ErrorOf([&] { net.PlanFor({.keep = {"absent"}}); }), HasSubstr("no blob"));
  }
  EXPECT_EQ(&net.PlanFor({}), &as_written);
  EXPECT_EQ(&net.PlanFor(larger), &reshaped);
  EXPECT_EQ(job.parameters.size(), 2);  // All Plans share the weights and the bias.
}

}  // namespace
}  // namespace doppio::test
