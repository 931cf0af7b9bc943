// The solver's fields on one process.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "caffe.pb.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pointwise;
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

TEST(Solver, AgreesWithPyTorch) {
  // PyTorch 2.14 took six steps in doubles on |w - (3, 0.9, -1)|^2 / 2, from w = (1, 1, 1).
  const struct {
    const char* torch;
    const char* fields;
    std::vector<float> rates;
    std::vector<float> weights;
  } kCases[] = {
      {"AdamW's defaults, CosineAnnealingLR",
       R"(type: "AdamW" weight_decay: 0.01 lr_policy: "cosine")",
       {0.1, 0.0933013, 0.075, 0.05, 0.025, 0.0066987},
       {1.3448113, 0.8534794, 0.6482295}},
      {"AdamW, LinearLR and then CosineAnnealingLR",
       R"(type: "AdamW" momentum2: 0.99 delta: 0.01 weight_decay: 0.2 lr_policy: "cosine"
          min_lr: 0.01 warmup_iter: 2 warmup_start_lr: 0.025)",
       {0.025, 0.0625, 0.1, 0.0868198, 0.055, 0.0231802},
       {1.2714765, 0.7929618, 0.5920699}},
      {"SGD, LinearLR: its history holds no rate, which is what rescaling the momentum imitates",
       "momentum: 0.9 weight_decay: 0.2 warmup_iter: 6 warmup_start_lr: 0.025",
       {0.025, 0.0375, 0.05, 0.0625, 0.075, 0.0875},
       {2.6755954, 0.7207341, -1.0479500}},
  };
  const TinyJob job;
  job.Write("solver.prototxt",
            "net: 'net.prototxt' base_lr: 0.1 lr_policy: 'fixed' max_iter: 6 display: 1");
  job.Write("net.prototxt", R"(
    layer { name: "values" type: "DummyData" top: "zero" top: "a" top: "b" top: "c"
            dummy_data_param {
              shape { dim: 1 dim: 3 } data_filler { value: 0 }
              shape { dim: 1 dim: 1 } data_filler { value: 3 }
              shape { dim: 1 dim: 1 } data_filler { value: 0.9 }
              shape { dim: 1 dim: 1 } data_filler { value: -1 } } }
    layer { name: "target" type: "Concat" bottom: "a" bottom: "b" bottom: "c" top: "target" }
    layer { name: "w" type: "Bias" bottom: "zero" top: "w" bias_param { filler { value: 1 } } }
    layer { name: "loss" type: "EuclideanLoss" bottom: "w" bottom: "target" top: "loss" })");
  for (const auto& [torch, fields, rates, weights] : kCases) {
    const std::string log = job.Train("run", fields);
    EXPECT_THAT(NumbersAfter(log, ", lr = "), Pointwise(FloatNear(2e-7F), rates)) << torch;
    EXPECT_THAT(job.Weights("run_iter_6.caffemodel"), Pointwise(FloatNear(2e-6F), weights))
        << torch;
  }
}

TEST(Solver, GivesLargeBatchRulesTheSameResultOnAnyRanksAndAfterAResume) {
  const TinyJob job;
  // BatchNorm cancels this bias, so its gradient is rounding error, which a norm would blow up.
  job.Edit("net.prototxt", "kernel_size: 3", "kernel_size: 3 bias_term: false");
  for (const char* rule : {"local_lr_auto: true local_gw_ratio: 0.5 warmup_iter: 5",
                           R"(larc: true larc_eta: 0.1 larc_policy: "clip" rampup_interval: 4)",
                           R"(type: "LAMB" delta: 1e-4 lr_policy: "cosine" warmup_iter: 4)"}) {
    SCOPED_TRACE(rule);
    job.Train("one", fmt::format("iter_size: 2 {}", rule));
    job.Train("two", fmt::format("snapshot: 3 {}", rule), 2);
    job.Train("rest", rule, 2, "--snapshot=two_iter_3.solverstate");
    EXPECT_THAT(job.Weights("two_iter_6.caffemodel"),
                Pointwise(FloatNear(5e-5F), job.Weights("one_iter_6.caffemodel")));
    EXPECT_EQ(job.Read("rest_iter_6.caffemodel"), job.Read("two_iter_6.caffemodel"));
  }
}

TEST(Solver, SkipsATestOfNoBatches) {
  const std::string log = TinyJob().Train("run", "test_iter: [0, 2]");
  EXPECT_THAT(log, Not(HasSubstr("Testing net (#0)")));
  EXPECT_EQ(CountOf(log, "Testing net (#1)"), 3);
}

TEST(Solver, DoesNotTrainWithoutMaxIter) {
  const TinyJob job;
  job.Edit("solver.prototxt", "max_iter: 6", "");
  for (const char* verb : {"train", "check"}) {
    const ProcessResult result = job.Caffe(fmt::format("{} --solver=solver.prototxt", verb));
    EXPECT_EQ(result.status, 1) << verb;
    EXPECT_THAT(result.output, HasSubstr("max_iter is missing")) << verb;
  }
  EXPECT_FALSE(job.Has("solver_iter_0.caffemodel"));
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

}  // namespace
}  // namespace doppio::test
