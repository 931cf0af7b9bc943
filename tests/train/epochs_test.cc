// A solver's lengths in epochs. The tiny job has 19 records in batches of 4.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Epochs, RecurWithoutDrift) {
  const TinyJob job;
  const std::string log = job.Train("run", R"(max_epochs: 5.5 test_interval_epochs: 1
      snapshot_epochs: 2 lr_policy: "step" gamma: 0.5 stepsize_epochs: 4)");
  EXPECT_THAT(log, HasSubstr("An epoch has 4.75 iterations, and training ends after 27"));
  std::vector<int> tested;
  std::vector<int> saved;
  for (int t = 0; t < 30; ++t) {
    if (CountOf(log, fmt::format("Iteration {}, Testing net", t)) > 0) tested.push_back(t);
    if (std::filesystem::exists(job.Path(fmt::format("run_iter_{}.caffemodel", t)))) {
      saved.push_back(t);
    }
  }
  EXPECT_THAT(tested, ElementsAre(0, 5, 10, 15, 19, 24, 27));
  EXPECT_THAT(saved, ElementsAre(10, 19, 27));
  EXPECT_THAT(log, HasSubstr("Iteration 18, lr = 0.02\n"));
  EXPECT_THAT(log, HasSubstr("Iteration 19, lr = 0.01\n"));
}

TEST(Epochs, EqualTheirIterations) {
  const struct {
    const char* why;
    const char* policy;
    const char* epochs;
    const char* iterations;
    int ranks = 1;
    const char* flags = "";
  } kCases[] = {
      {"a warm-up", R"("cosine")", "max_epochs: 1.5 warmup_epochs: 0.5", "warmup_iter: 3"},
      {"steps of 8 records", R"("multistep" gamma: 0.5)", "max_epochs: 3 stepvalue_epochs: [1, 2]",
       "stepvalue: [3, 5]", 2},
      {"steps of 12 records", R"("poly" power: 1 iter_size: 3)", "max_epochs: 5", ""},
      {"a global batch", R"("sigmoid" gamma: -1)", "max_epochs: 8 stepsize_epochs: 20",
       "stepsize: 19", 1, "--global_batch=20"},
  };
  const TinyJob job;
  for (const auto& [why, policy, epochs, iterations, ranks, flags] : kCases) {
    job.Train("a", fmt::format("lr_policy: {} {}", policy, epochs), ranks, flags);
    job.Train("b", fmt::format("lr_policy: {} max_iter: 8 {}", policy, iterations), ranks, flags);
    EXPECT_EQ(job.Weights("a_iter_8.caffemodel"), job.Weights("b_iter_8.caffemodel")) << why;
  }
}

TEST(Epochs, CountAllStoresOfTheRanksAndAreNotRoundedUpByAFloat) {
  const TinyJob job;
  WriteRandomStore(job.Path("part0"), 45, {3, 8, 8}, TinyJob::kClasses, /*seed=*/3);
  WriteRandomStore(job.Path("part1"), 35, {3, 8, 8}, TinyJob::kClasses, /*seed=*/4);
  job.Edit("net.prototxt", "train_lmdb", "part%#");
  EXPECT_THAT(job.Train("run", "max_epochs: 0.3", 2),
              HasSubstr("An epoch has 10 iterations, and training ends after 3\n"));
}

TEST(Epochs, ResumeOnlyWithTheSameBatch) {
  const TinyJob job;
  job.Train("whole", "max_epochs: 3", 1, "--global_batch=8 --reproducible");
  job.Train("run", "max_epochs: 1", 1, "--global_batch=8 --reproducible");
  const auto [status, log] = job.Caffe(
      R"(train --solver=solver.prototxt --resume --set='snapshot_prefix: "run" max_epochs: 3')");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr("add --global_batch=8"));
  job.Train("run", "max_epochs: 3", 2, "--resume --global_batch=8 --reproducible");
  EXPECT_EQ(job.Weights("run_iter_8.caffemodel"), job.Weights("whole_iter_8.caffemodel"));
}

TEST(Epochs, AreWhatAFinishedJobIsToldToRaise) {
  const TinyJob job;
  job.Train("run", "max_epochs: 1");
  const std::string log = job.Train("run", "max_epochs: 1", 1, "--resume");
  EXPECT_THAT(log, HasSubstr("max_epochs is 1 and the snapshot is at iteration"));
  EXPECT_THAT(log, HasSubstr("raise max_epochs to go on"));
}

TEST(Epochs, AreRefusedByTrainAndCheck) {
  const struct {
    const char* fields;
    const char* message;
  } kCases[] = {
      {"max_epochs: 1e9", "max_epochs is 1000000000, which makes 4.75e+09 iterations"},
      {R"(max_epochs: 1 test_iter: [] net_param {
            layer { type: "DummyData" top: "x" dummy_data_param { shape { dim: 2 dim: 3 } } }
            layer { name: "y" type: "Bias" bottom: "x" top: "y" loss_weight: 1 } })",
       "max_epochs counts passes over the training data"},
  };
  const TinyJob job;
  for (const auto& [fields, message] : kCases) {
    for (const char* verb : {"train", "check"}) {
      const auto [status, log] =
          job.Caffe(fmt::format("{} --solver=solver.prototxt --set='{}'", verb, fields));
      EXPECT_EQ(status, 1) << verb;
      EXPECT_THAT(log, HasSubstr(message)) << verb;
    }
  }
}

}  // namespace
}  // namespace doppio::test
