// What a job computes does not depend on its ranks, nor on whether it was stopped on the way.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "support/hdf5_dataset.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"
#include "train/close_to.h"

namespace doppio::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

constexpr const char* kTrainLoss = "iters), loss = ";
constexpr const char* kTestAccuracy = "Test net output #0: accuracy = ";
constexpr const char* kTestLossLine = "Test net output #1: loss = ";

TEST(Ranks, TrainAsOneProcessWithIterSize) {
  const struct {
    const char* why;
    int ranks;
    int iter_size;
    const char* flags;
    const char* fields;
  } kCases[] = {
      {"the smallest job", 2, 1, "", ""},
      {"buckets that do not divide among the ranks", 3, 1, "--reduce=auto", ""},
      {"a step that spans most of an epoch", 4, 1, "", ""},
      {"sums at rank 0", 3, 1, "--reduce=root", ""},
      {"MPI's own sums", 4, 1, "--reduce=allreduce", ""},
      {"a shared parameter's bucket must wait for its last write", 3, 1, "--bucket_bytes=16", ""},
      {"shards add within and between ranks", 2, 3, "--bucket_bytes=64", ""},
      {"sums that start after backward", 2, 1, "", "layer_wise_reduce: false"},
      {"the plain Plan against the tuned one", 2, 2, "--optimize=false", ""},
  };
  for (const auto& [why, ranks, iter_size, flags, fields] : kCases) {
    SCOPED_TRACE(why);
    const TinyJob job;
    const std::string one = job.Train("one", fmt::format("iter_size: {}", ranks * iter_size));
    const std::string many =
        job.Train("many", fmt::format("iter_size: {} {}", iter_size, fields), ranks, flags);
    EXPECT_THAT(job.Weights("many_iter_6.caffemodel"),
                CloseTo(job.Weights("one_iter_6.caffemodel")));
    EXPECT_THAT(NumbersAfter(many, kTrainLoss), SizeIs(6));
    EXPECT_THAT(NumbersAfter(many, kTrainLoss), CloseTo(NumbersAfter(one, kTrainLoss)));
  }
}

TEST(Ranks, OneRankUnderMpirunEqualsNoLauncher) {
  const TinyJob job;
  job.Train("alone");
  const ProcessResult launched = job.Caffe("train --solver=solver.prototxt", {.mpirun = true});
  ASSERT_EQ(launched.status, 0) << launched.output;
  EXPECT_EQ(job.Weights("solver_iter_6.caffemodel"), job.Weights("alone_iter_6.caffemodel"));
}

TEST(Ranks, ClipTheMeanOverRanks) {
  const TinyJob job;
  job.Train("one", "iter_size: 6 clip_gradients: 1.5");
  const std::string log = job.Train("many", "iter_size: 2 clip_gradients: 0.5", 3);
  EXPECT_EQ(CountOf(log, "Gradient clipping: scaling down"), 6);
  EXPECT_THAT(job.Weights("many_iter_6.caffemodel"), CloseTo(job.Weights("one_iter_6.caffemodel")));
}

TEST(Ranks, GiveTheSameTestOutputs) {
  const TinyJob job;
  job.Train("start");
  // No learning, and BatchNorm's sums stand still, so only the dealing of batches could differ.
  job.Edit("net.prototxt", "moving_average_fraction: 0.8", "use_global_stats: true");
  // Of the two test nets, one has more batches than any job has ranks, and one has fewer.
  const std::string fields = "base_lr: 0 test_iter: [5, 2]";
  const std::string weights = "--weights=start_iter_6.caffemodel";
  const std::string one = job.Train("one", fields, 1, weights);
  ASSERT_THAT(NumbersAfter(one, kTestLossLine), SizeIs(6));
  for (const int ranks : {3, 4}) {
    const std::string many = job.Train("many", fields, ranks, weights);
    EXPECT_EQ(NumbersAfter(many, kTestAccuracy), NumbersAfter(one, kTestAccuracy)) << ranks;
    EXPECT_EQ(NumbersAfter(many, kTestLossLine), NumbersAfter(one, kTestLossLine)) << ranks;
  }

  const std::string score = "test --model=net.prototxt --iterations=5 " + weights;
  const std::vector<float> losses = NumbersAfter(job.Caffe(score).output, "loss = ");
  ASSERT_THAT(losses, SizeIs(6));  // Each batch, and the mean.
  EXPECT_EQ(NumbersAfter(job.Caffe(score, {.ranks = 3}).output, "loss = "), losses);
}

TEST(Ranks, ReadTheirOwnStores) {
  const TinyJob job;
  job.Edit("net.prototxt", " shuffle: true", "");
  // Dealt out in batches of 4, so that one process meets the same shards in the whole store.
  const std::vector<StoreRecord> records = RandomRecords(16, {3, 8, 8}, TinyJob::kClasses, 3);
  std::vector<StoreRecord> parts[2];
  for (size_t i = 0; i < records.size(); ++i) parts[i / 4 % 2].push_back(records[i]);
  WriteStore(job.Path("part_0_of_1"), {3, 8, 8}, records);
  WriteStore(job.Path("part_0_of_2"), {3, 8, 8}, parts[0]);
  WriteStore(job.Path("part_1_of_2"), {3, 8, 8}, parts[1]);
  job.Edit("net.prototxt", "train_lmdb", "part_%#_of_%*");

  job.Train("one", "iter_size: 2");
  job.Train("two", "snapshot: 3", 2);
  job.Train("resumed", "", 2, "--snapshot=two_iter_3.solverstate");
  EXPECT_THAT(job.Weights("two_iter_6.caffemodel"), CloseTo(job.Weights("one_iter_6.caffemodel")));
  EXPECT_EQ(job.Weights("resumed_iter_6.caffemodel"), job.Weights("two_iter_6.caffemodel"));
}

TEST(Ranks, KeepTwoShuffledStoresPaired) {
  const TinyJob job;
  std::vector<StoreRecord> images;
  std::vector<StoreRecord> targets;
  for (uint8_t i = 0; i < 11; ++i) {
    images.push_back({.pixels = {i}});
    targets.push_back({.pixels = {static_cast<uint8_t>(i + 2)}});
  }
  WriteStore(job.Path("images"), {1, 1, 1}, images);
  WriteStore(job.Path("targets"), {1, 1, 1}, targets);
  job.Write("net.prototxt", R"(
    layer { name: "x" type: "Data" top: "x"
            data_param { source: "images" batch_size: 2 shuffle: true } }
    layer { name: "y" type: "Data" top: "y"
            data_param { source: "targets" batch_size: 2 shuffle: true prefetch: 1 } }
    layer { name: "shift" type: "Bias" bottom: "x" top: "shifted" }
    layer { name: "loss" type: "EuclideanLoss" bottom: "shifted" bottom: "y" top: "loss" })");
  // Differences of 2 give a loss of 2. Any other pairing of the same records gives more.
  const std::vector<float> losses = NumbersAfter(job.Train("run", "base_lr: 0", 3), kTrainLoss);
  EXPECT_THAT(losses, SizeIs(6));
  EXPECT_THAT(losses, Each(2.0F));
}

TEST(Ranks, DrawOtherMasksAndCropsOnEachRankAndInEachStep) {
  const TinyJob job;
  WriteRandomStore(job.Path("one"), 1, {3, 8, 8}, TinyJob::kClasses, /*seed=*/1);
  job.Write("net.prototxt", R"(
    layer { name: "x" type: "Data" top: "x" transform_param { crop_size: 3 mirror: true }
            data_param { source: "one" batch_size: 4 } }
    layer { name: "ones" type: "DummyData" top: "ones"
            dummy_data_param { shape { dim: [4, 16] } data_filler { value: 1 } } }
    layer { name: "drop" type: "Dropout" bottom: "ones" top: "mask" }
    layer { name: "seen" type: "HDF5Output" bottom: "x" bottom: "mask"
            hdf5_output_param { file_name: "seen%#.h5" } }
    layer { name: "shift" type: "Bias" bottom: "x" top: "shifted" }
    layer { name: "loss" type: "Reduction" bottom: "shifted" top: "loss" loss_weight: 1 })");
  job.Train("run", "test_iter: [] test_interval: 0 display: 0", 2);
  for (const char* dataset : {"data", "label"}) {
    std::set<std::vector<float>> batches;
    for (const char* file : {"seen0.h5", "seen1.h5"}) {
      const std::vector<float> all = ReadHdf5Dataset(job.Path(file), dataset).data;
      const auto size = std::ssize(all) / 6;
      for (auto at = all.begin(); at != all.end(); at += size) batches.emplace(at, at + size);
    }
    EXPECT_THAT(batches, SizeIs(12)) << dataset;
  }
}

TEST(Ranks, AllCountInTheRunningStatistics) {
  const TinyJob job;
  WriteStore(job.Path("part0"), {1, 1, 1}, {{.pixels = {10}}});
  WriteStore(job.Path("part1"), {1, 1, 1}, {{.pixels = {200}}});
  job.Write("net.prototxt", R"(
    layer { name: "x" type: "Data" top: "x" data_param { source: "part%#" batch_size: 2 } }
    layer { name: "norm" type: "BatchNorm" bottom: "x" top: "y"
            batch_norm_param { moving_average_fraction: 1 } }
    layer { name: "shift" type: "Bias" bottom: "y" top: "shifted" }
    layer { name: "loss" type: "Reduction" bottom: "shifted" top: "loss" loss_weight: 1 })");
  job.Train("run", "test_iter: [] test_interval: 0", 2);
  const std::vector<float> sums = job.Weights("run_iter_6.caffemodel");  // Mean, variance, count.
  EXPECT_FLOAT_EQ(sums.at(0) / sums.at(2), 105);
}

TEST(Ranks, LeaveASnapshotThatRepeatsTheLoggedScore) {
  const TinyJob job;
  for (int layer = 0; layer < 2; ++layer) job.Edit("net.prototxt", " mirror: true", "");
  const std::string log = job.Train("run", "snapshot: 3 test_initialization: false", 2);
  const ProcessResult score =
      job.Caffe("test --model=net.prototxt --weights=run_iter_3.caffemodel --iterations=5");
  EXPECT_THAT(NumbersAfter(score.output, "Loss: "),
              CloseTo({NumbersAfter(log, kTestLossLine).at(0)}));
}

TEST(Ranks, RepeatARunFromItsLoggedSeed) {
  const TinyJob job;
  const std::string log = job.Train("drawn", "random_seed: -1", 3);
  const std::string lead = "Random seed: ";
  ASSERT_THAT(log, HasSubstr(lead));
  const uint64_t seed = std::stoull(log.substr(log.find(lead) + lead.size()));
  job.Train("again", fmt::format("random_seed: {}", seed), 3);
  job.Train("other", fmt::format("random_seed: {} iter_size: 3", seed + 1));
  EXPECT_EQ(job.Read("again_iter_6.caffemodel"), job.Read("drawn_iter_6.caffemodel"));
  EXPECT_THAT(job.Weights("other_iter_6.caffemodel"),
              Not(CloseTo(job.Weights("drawn_iter_6.caffemodel"))));
}

TEST(Resume, GivesTheBitsOfAnUnbrokenRun) {
  const struct {
    const char* why;
    int ranks;
    const char* fields;
    const char* suffix;
  } kCases[] = {
      {"the seed and past losses come from the state", 1, "random_seed: -1 average_loss: 3", ""},
      {"and from an HDF5 one", 1, "random_seed: -1 average_loss: 5 snapshot_format: HDF5", ".h5"},
      {"a schedule with state", 1, R"(lr_policy: "multistep" gamma: 0.5 stepvalue: [1, 2, 5])", ""},
      {"two histories, and a correction by the iteration", 1, R"(type: "Adam" iter_size: 2)", ""},
      {"rank 0 must hand all to the others", 3, "random_seed: -1", ""},
      {"two histories on several ranks", 2, R"(type: "AdaDelta" snapshot_format: HDF5)", ".h5"},
  };
  for (const auto& [why, ranks, fields, suffix] : kCases) {
    SCOPED_TRACE(why);
    const TinyJob job;
    const std::string whole = job.Train("whole", fmt::format("snapshot: 3 {}", fields), ranks);
    const std::string rest = job.Train(
        "rest", fields, ranks, fmt::format("--snapshot=whole_iter_3.solverstate{}", suffix));
    EXPECT_EQ(job.Read(fmt::format("rest_iter_6.caffemodel{}", suffix)),
              job.Read(fmt::format("whole_iter_6.caffemodel{}", suffix)));
    EXPECT_THAT(NumbersAfter(rest, kTrainLoss), SizeIs(3));
    const std::vector<float> smoothed = NumbersAfter(whole, "iters), loss = ");
    ASSERT_THAT(smoothed, SizeIs(6));
    EXPECT_EQ(NumbersAfter(rest, "iters), loss = "),
              std::vector(smoothed.begin() + 3, smoothed.end()));
    // The test net goes on from its position too.
    const std::vector<float> tests = NumbersAfter(whole, kTestLossLine);
    ASSERT_THAT(tests, SizeIs(3));
    EXPECT_EQ(NumbersAfter(rest, kTestLossLine), std::vector(tests.begin() + 1, tests.end()));
  }
}

TEST(Resume, GoesOnWithAnotherRankCount) {
  const TinyJob job;
  job.Train("four", "snapshot: 3", 4);
  for (const int ranks : {1, 2}) {
    job.Train("fewer", fmt::format("iter_size: {}", 4 / ranks), ranks,
              "--snapshot=four_iter_3.solverstate");
    EXPECT_THAT(job.Weights("fewer_iter_6.caffemodel"),
                CloseTo(job.Weights("four_iter_6.caffemodel")))
        << ranks;
  }
}

TEST(Resume, TakesTheWeightsThatWereMovedWithTheState) {
  const TinyJob job;
  job.Train("run", "snapshot: 3");
  ASSERT_EQ(RunShell(job.path(), "mkdir kept && mv run_iter_* kept").status, 0);
  const std::vector<float> unbroken = job.Weights("kept/run_iter_6.caffemodel");
  job.Train("first", "", 1, "--snapshot=kept/run_iter_3.solverstate");
  EXPECT_EQ(job.Weights("first_iter_6.caffemodel"), unbroken);

  // Another run now leaves other weights at the path that the state holds.
  job.Train("run", "snapshot: 3 random_seed: 8");
  job.Train("second", "", 1, "--snapshot=kept/run_iter_3.solverstate");
  EXPECT_EQ(job.Weights("second_iter_6.caffemodel"), unbroken);
}

}  // namespace
}  // namespace doppio::test
