// A run's identity: which snapshots are its own, and what --resume accepts.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "format/weights/solver_state.h"
#include "support/store_builder.h"
#include "train/endless_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// The log of a job under the prefix "run" that must end before its first step, as must its check.
std::string Refusal(const TinyJob& job, const std::string& fields, const std::string& flags) {
  const std::string arguments = fmt::format(
      R"( --solver=solver.prototxt --set='snapshot_prefix: "run" {}' {})", fields, flags);
  EXPECT_EQ(job.Caffe("check" + arguments).status, 1);
  const auto [status, log] = job.Caffe("train" + arguments);
  EXPECT_EQ(status, 1) << log;
  EXPECT_THAT(log, Not(HasSubstr("Iteration")));
  return log;
}

void RemakeStore(const TinyJob& job, const char* name, int records, uint64_t seed) {
  std::filesystem::remove_all(job.Path(name));
  WriteRandomStore(job.Path(name), records, {3, 8, 8}, TinyJob::kClasses, seed);
}

TEST(Run, ThatWasStartedLastIsResumedAndTheOthersFilesAreMovedAside) {
  const TinyJob job;
  job.Train("whole");
  job.Train("run", "base_lr: 0.001 max_iter: 8 snapshot: 2");
  const std::string old_weights = job.Read("run_iter_6.caffemodel");
  job.Train("run", "max_iter: 3");
  EXPECT_THAT(job.Train("run", "snapshot_keep: 1", 1, "--resume"),
              HasSubstr("Resuming from run_iter_3."));
  EXPECT_TRUE(job.Read("run_iter_6.caffemodel") == job.Read("whole_iter_6.caffemodel"));
  EXPECT_EQ(Listing(job, "run_.*state"),
            "run_iter_2.solverstate run_iter_4.solverstate run_iter_6.solverstate "
            "run_iter_8.solverstate\n");
  EXPECT_TRUE(job.Read("earlier-1/run_iter_6.caffemodel") == old_weights);
  job.Train("again", "base_lr: 0.001 max_iter: 8", 1,
            "--snapshot=earlier-1/run_iter_6.solverstate");
  EXPECT_TRUE(job.Read("again_iter_8.caffemodel") == job.Read("run_iter_8.caffemodel"));

  std::filesystem::remove(job.Path(".run.doppio-run"));
  EXPECT_THAT(Refusal(job, "", "--resume"), HasSubstr("are of different runs"));
}

TEST(Run, KeepsTheWeightsThatItStartedFromUnderItsOwnPrefix) {
  const TinyJob job;
  job.Train("run", "max_iter: 2");
  const std::string start = job.Read("run_iter_2.caffemodel");
  const std::string flags = "--weights=run_iter_2.caffemodel";
  job.Train("run", "max_iter: 4 snapshot: 2 snapshot_keep: 1", 1, flags);
  EXPECT_TRUE(job.Read("earlier-1/run_iter_2.caffemodel") == start);
  EXPECT_THAT(job.Train("run", "", 1, flags + " --resume"), HasSubstr("Resuming from run_iter_4."));
}

TEST(Run, ThatDiedBeforeItsFirstSnapshotStartsOverWhereItBegan) {
  for (const auto& [flags, start] :
       {std::pair("", "Nothing to resume"),
        {"--snapshot=run_iter_2.solverstate", "run_iter_2.solverstate"}}) {
    const EndlessJob job(1, flags);
    job.Train("run", "snapshot: 2 max_iter: 4");
    job.Run("await ', lr = '; kill -KILL $job");
    EXPECT_THAT(job.Train("run", "max_iter: 5", 1, "--resume"), HasSubstr(start));
  }
}

TEST(Run, BranchesOffAnEarlierSnapshotAndLeavesTheLaterOnes) {
  const TinyJob job;
  job.Train("run", "snapshot: 2");
  job.Train("run", "base_lr: 0.001 max_iter: 3", 1, "--snapshot=run_iter_2.solverstate");
  const std::string fields = "base_lr: 0.001 max_iter: 5 snapshot_keep: 1";
  EXPECT_THAT(Refusal(job, fields, "--resume --snapshot=run_iter_4.solverstate"),
              HasSubstr("did not start from \"run_iter_4.solverstate\""));
  std::filesystem::remove(job.Path(".run.doppio-run"));  // Its descent tells as well.
  EXPECT_THAT(job.Train("run", fields, 1, "--resume --snapshot=run_iter_2.solverstate"),
              HasSubstr("Resuming from run_iter_3."));
  EXPECT_EQ(Listing(job, "run_.*model"),
            "run_iter_2.caffemodel run_iter_4.caffemodel run_iter_5.caffemodel "
            "run_iter_6.caffemodel\n");
}

TEST(Run, IsRefusedWhileAnotherLivesOnItsPrefixOrItsReport) {
  const EndlessJob job(1, "--report_dir=report");
  const std::string second = Tool("caffe") + " train $DOPPIO_TEST_FLAGS --solver=solver.prototxt";
  EXPECT_EQ(job.Run(fmt::format(R"(await ', lr = '; kill -STOP $job
      {0} --set='max_iter: 1 snapshot_prefix: "./run"' >prefix.log 2>&1
      {0} --set='max_iter: 1' --report_dir=report >report.log 2>&1
      kill -CONT $job; kill -INT $job; sleep 0.1)",
                                second)),
            0);
  EXPECT_THAT(job.Read("prefix.log"), HasSubstr("another job is running with the snapshot prefix"));
  EXPECT_THAT(job.Read("report.log"), HasSubstr("another job is reporting to \"report\""));
  EXPECT_FALSE(job.Has("report/earlier-1"));
  EXPECT_EQ(Listing(job, "_iter_1\\."), "\n");
}

TEST(Resume, RefusesAnotherSolverTypeOrOtherStartingWeights) {
  const TinyJob job;
  job.Train("base", "max_iter: 2 snapshot: 1");
  job.Train("run", "max_iter: 2", 1, "--weights=base_iter_1.caffemodel");
  for (const char* flags : {"--resume", "--snapshot=run_iter_2.solverstate"}) {
    EXPECT_THAT(Refusal(job, R"(type: "AdaGrad" momentum: 0)", flags),
                AllOf(HasSubstr("solver type SGD"), HasSubstr("--weights=run_iter_2.caffemodel")));
  }
  EXPECT_THAT(Refusal(job, "", "--resume --weights=base_iter_2.caffemodel"),
              HasSubstr("started from \"base_iter_1.caffemodel\""));
  std::filesystem::rename(job.Path("base_iter_1.caffemodel"), job.Path("moved"));
  job.Train("run", "max_iter: 3", 1, "--resume --weights=moved");
  std::filesystem::copy(job.Path("base_iter_2.caffemodel"), job.Path("base_iter_1.caffemodel"));
  Refusal(job, "", "--resume --weights=base_iter_1.caffemodel");
}

TEST(Resume, RefusesOtherTrainingDataUnlessTheSnapshotIsNamed) {
  const TinyJob job;
  job.Train("run", "max_iter: 2");
  RemakeStore(job, "test_lmdb", 5, 3);
  EXPECT_THAT(job.Train("run", "max_iter: 3", 1, "--resume"),
              HasSubstr("The test net's data has changed"));
  RemakeStore(job, "train_lmdb", 20, 1);
  EXPECT_THAT(Refusal(job, "", "--resume"), HasSubstr("has 20 records, but had 19"));
  RemakeStore(job, "train_lmdb", 19, 4);
  EXPECT_THAT(Refusal(job, "", "--resume"),
              AllOf(HasSubstr("another record 0"), HasSubstr("--snapshot=run_iter_3.solverstate")));
  job.Train("run", "max_iter: 4", 1, "--resume --snapshot=run_iter_3.solverstate");
  EXPECT_EQ(ReadSolverState(job.Path("run_iter_4.solverstate")).progress[0].records.at("data"), 4);
  job.Train("run", "", 1, "--resume");
}

TEST(Resume, NoticesLabelsThatChangedBetweenTheEndsOfAStore) {
  const TinyJob job;
  std::vector<StoreRecord> records = RandomRecords(1000, {3, 8, 8}, TinyJob::kClasses, 1);
  const auto write = [&] {
    std::filesystem::remove_all(job.Path("train_lmdb"));
    WriteStore(job.Path("train_lmdb"), {3, 8, 8}, records);
  };
  write();
  job.Train("run", "max_iter: 2");
  for (int i = 400; i < 500; ++i) records[i].label = (records[i].label + 1) % TinyJob::kClasses;
  write();
  EXPECT_THAT(Refusal(job, "", "--resume"), HasSubstr("another record 40"));
}

TEST(Resume, NeverIgnoresTheStateThatIsNamed) {
  const TinyJob job;
  job.Train("run", "max_iter: 3 snapshot: 1");
  for (const std::string state : {"run_iter_1.solverstate", "mistyped"}) {
    EXPECT_THAT(Refusal(job, "", "--resume --snapshot=" + state), HasSubstr("did not start from"));
  }
  // A scheduler repeats the command line.
  for (const char* fields : {"max_iter: 4", "max_iter: 5"}) {
    job.Train("run", fields, 1, "--resume --snapshot=run_iter_3.solverstate");
  }
}

TEST(Resume, PassesOverWeightsThatHaveDiverged) {
  const TinyJob job;
  const auto diverge = [&] {
    const auto [status, log] = job.Caffe(
        R"(train --solver=solver.prototxt --resume --set='snapshot_prefix: "run" base_lr: 1e12')");
    EXPECT_THAT(log, AllOf(HasSubstr("diverged"), HasSubstr("Saving iteration")));
  };
  job.Train("whole");
  diverge();
  EXPECT_THAT(job.Train("run", "max_iter: 2", 1, "--resume"), HasSubstr("Nothing to resume"));
  diverge();
  EXPECT_THAT(job.Train("run", "", 1, "--resume"), HasSubstr("Resuming from run_iter_2."));
  EXPECT_EQ(job.Weights("run_iter_6.caffemodel"), job.Weights("whole_iter_6.caffemodel"));
}

TEST(Run, ThatNeitherStepsNorSavesLeavesThePrefixAlone) {
  const TinyJob job;
  job.Train("run", "max_iter: 3");
  job.Train("run", "max_iter: 0 snapshot: 5 snapshot_after_train: false");
  EXPECT_THAT(job.Train("run", "", 1, "--resume"), HasSubstr("Resuming from run_iter_3."));
}

TEST(Resume, KeepsThePositionOfARenamedLayerOverAMovedStore) {
  const TinyJob job;
  job.Edit("net.prototxt", "crop_size: 6 mirror: true", "");  // Their draws go by the name.
  job.Edit("net.prototxt", "crop_size: 6 mirror: true", "");
  job.Train("whole");
  job.Train("run", "max_iter: 2");
  job.Edit("net.prototxt", R"(name: "data")", R"(name: "images")");
  job.Edit("net.prototxt", "train_lmdb", "moved");
  std::filesystem::rename(job.Path("train_lmdb"), job.Path("moved"));
  job.Train("run", "", 1, "--resume");
  EXPECT_EQ(job.Weights("run_iter_6.caffemodel"), job.Weights("whole_iter_6.caffemodel"));
}

TEST(Resume, FollowsAnEditedScheduleAndLogsTheChange) {
  const std::string policy = R"(lr_policy: "multistep" gamma: 0.5 base_lr: 0.08 )";
  const std::pair<const char*, std::vector<float>> kCases[] = {
      {"stepvalue: [1, 2]", {0.02F, 0.02F, 0.02F}},
      {"stepvalue: [4, 5]", {0.08F, 0.04F, 0.02F}},
      {"stepvalue: [0, 1, 2]", {0.01F, 0.01F, 0.01F}},
      {"stepvalue: [2, 2, 2]", {0.02F, 0.01F, 0.01F}},  // As in Caffe, one drop at a time.
  };
  const TinyJob job;
  job.Train("start", policy + "stepvalue: [1, 2] max_iter: 3");
  for (const auto& [values, rates] : kCases) {
    const std::string log =
        job.Train("run", policy + values, 1, "--snapshot=start_iter_3.solverstate");
    EXPECT_EQ(NumbersAfter(log, ", lr = "), rates) << values;
    EXPECT_THAT(log, HasSubstr("From iteration 3 on, max_iter is 6; it was 3"));
  }
}

TEST(ClassNames, TravelWithTheWeights) {
  const TinyJob job;
  const auto name_classes = [&](const char* names) {
    for (const char* store : {"train_lmdb", "test_lmdb"}) {
      job.Write(store + std::string(".classes.txt"), names);
    }
  };
  name_classes("ant\nbee\ncow\ndog\n");
  job.Train("run", "max_iter: 1");
  name_classes("bee\ncow\ndog\neel\n");
  job.Write("image.ppm", "P6 8 8 255\n" + std::string(192, 'x'));
  const std::string model = " --model=net.prototxt --weights=run_iter_1.caffemodel ";
  EXPECT_THAT(job.Caffe("predict" + model + "--channel_order=bgr image.ppm").output,
              AllOf(HasSubstr("ant"), Not(HasSubstr("eel"))));
  const auto [status, log] = job.Caffe("test" + model);
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr(R"(label 0 is "bee" in this store, but "ant" in the weights)"));
  EXPECT_THAT(Refusal(job, "", "--resume"), HasSubstr("the classes have other names"));

  job.Train("tuned", "max_iter: 1", 1, "--weights=run_iter_1.caffemodel");
  EXPECT_EQ(job.Caffe("test --model=net.prototxt --weights=tuned_iter_1.caffemodel").status, 0);
}

}  // namespace
}  // namespace doppio::test
