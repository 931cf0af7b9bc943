// What keeps a job's work: --resume, whole snapshots, signals, and the snapshot after a lost rank.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "caffe.pb.h"
#include "format/atomic_file.h"
#include "format/snapshot_series.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pointwise;
using ::testing::SizeIs;

constexpr const char* kSmoothedLoss = "iters), loss = ";
constexpr const char* kTestLoss = "Test net output #1: loss = ";

std::string Listing(const TinyJob& job, const std::string& pattern) {
  return RunShell(job.path(), fmt::format("LC_ALL=C ls -A | grep '{}' | xargs", pattern)).output;
}

std::vector<std::string> States(const TinyJob& job) {
  return SnapshotSeries(job.Path("run"), /*hdf5=*/false).States();
}

TEST(Resume, OneCommandLineServesTheFirstStartAndEachRestart) {
  const TinyJob job;
  job.Train("base", "max_iter: 1");
  const std::string flags = "--resume --weights=base_iter_1.caffemodel";
  job.Train("whole", "max_iter: 12", 1, "--weights=base_iter_1.caffemodel");
  EXPECT_THAT(job.Train("out/run", "max_iter: 10 snapshot: 9", 1, flags),
              AllOf(HasSubstr("Nothing to resume"), HasSubstr("Finetuning from")));
  EXPECT_THAT(job.Train("out/run", "max_iter: 12", 1, flags),
              AllOf(HasSubstr("Resuming from out/run_iter_10."), Not(HasSubstr("Finetuning"))));
  EXPECT_EQ(job.Read("out/run_iter_12.caffemodel"), job.Read("whole_iter_12.caffemodel"));
  EXPECT_THAT(job.Train("out/run", "max_iter: 12", 1, flags),
              AllOf(HasSubstr("nothing is trained"), Not(HasSubstr("Snapshotting"))));
}

TEST(Resume, PassesOverWhatIsNotWhole) {
  const struct {
    const char* command;  // Spoils iteration 5. $h is the format's suffix.
    const char* warning;
  } kCases[] = {
      {"truncate -s -30 run_iter_5.solverstate$h", "cut short"},
      {"printf spoilt | dd of=run_iter_5.caffemodel$h bs=1 seek=2000 conv=notrunc", "checksum"},
      {"rm run_iter_5.caffemodel$h", "are missing"},
      {"cp run_iter_4.caffemodel$h run_iter_5.caffemodel$h", "other weights"},
  };
  for (const std::string suffix : {"", ".h5"}) {
    const TinyJob job;
    const std::string fields = suffix.empty() ? "snapshot: 1" : "snapshot: 1 snapshot_format: HDF5";
    const auto spoil = [&](const std::string& command) {
      ASSERT_EQ(RunShell(job.path(), fmt::format("h={}; rm *_6.*; {}", suffix, command)).status, 0);
    };
    job.Train("run", fields);
    const std::string unbroken = job.Read("run_iter_6.caffemodel" + suffix);
    for (const auto& [command, warning] : kCases) {
      SCOPED_TRACE(command + suffix);
      spoil(command);
      const std::string log = job.Train("run", fields, 1, "--resume");
      EXPECT_THAT(Messages(log, 'W'),
                  Contains(AllOf(HasSubstr("over run_iter_5.solverstate"), HasSubstr(warning))));
      EXPECT_THAT(log, HasSubstr("Resuming from run_iter_4.solverstate"));
      EXPECT_TRUE(job.Read("run_iter_6.caffemodel" + suffix) == unbroken);
    }
    spoil("truncate -s 0 *.solverstate$h");
    EXPECT_EQ(CountOf(job.Train("run", fields, 1, "--resume"), "Passing over"), 5);
    EXPECT_TRUE(job.Read("run_iter_6.caffemodel" + suffix) == unbroken);
  }
}

TEST(Resume, NeedsTheFilesOnRankZeroAloneButTheFlagOnAll) {
  const TinyJob job;
  job.Train("rank0/run", "snapshot: 3", 2);
  fs::rename(job.Path("rank0/run_iter_6.caffemodel"), job.Path("unbroken"));
  const auto run = [&](const char* flag) {
    job.Write("rank.sh", fmt::format(R"(r=$OMPI_COMM_WORLD_RANK; exec {} $DOPPIO_TEST_FLAGS train \
      --solver=solver.prototxt --threads=1 --set="snapshot_prefix: 'rank$r/run'" {})",
                                     Tool("caffe"), flag));
    return RunShell(job.path(), Mpirun(2) + "sh rank.sh").output;
  };
  EXPECT_THAT(run("--resume=$r"), HasSubstr("--resume is true on rank 1"));
  EXPECT_THAT(run("--resume"), HasSubstr("Resuming from rank0/run_iter_3.solverstate"));
  EXPECT_EQ(job.Read("rank0/run_iter_6.caffemodel"), job.Read("unbroken"));
  EXPECT_FALSE(job.Has("rank1"));
}

TEST(Resume, TakesWeightsThatAnotherProgramHasEdited) {
  const TinyJob job;
  job.Train("run", "max_iter: 3");
  caffe::NetParameter net;
  ASSERT_TRUE(net.ParseFromString(job.Read("run_iter_3.caffemodel")));
  net.mutable_layer(1)->mutable_blobs(0)->set_data(0, 0.125F);
  job.Write("run_iter_3.caffemodel", net.SerializeAsString());
  const std::string log = job.Train("run", "max_iter: 4 base_lr: 0 momentum: 0", 1, "--resume");
  EXPECT_THAT(Messages(log, 'W'), Contains(HasSubstr("saved again by another program")));
  EXPECT_EQ(job.Weights("run_iter_4.caffemodel")[0], 0.125F);
}

TEST(Resume, GoesOnFromTheSnapshotsOfVersion1) {
  const TinyJob job;
  fs::copy(DOPPIO_FIXTURES_DIR, job.path(),
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  const std::string whole = job.Train("whole", "random_seed: 11");
  for (const char* prefix : {"version1", "version1_hdf5"}) {
    const std::string rest = job.Train(prefix, "", 1, "--resume");
    EXPECT_THAT(rest, Not(HasSubstr("another program")));
    EXPECT_THAT(job.Weights(fmt::format("{}_iter_6.caffemodel", prefix)),
                Pointwise(FloatNear(1e-4F), job.Weights("whole_iter_6.caffemodel")));
    for (const auto& [lead, count] :
         {std::pair(kSmoothedLoss, 3), {"Test net output #0: loss = ", 2}}) {
      const std::vector<float> all = NumbersAfter(whole, lead);
      ASSERT_GE(all.size(), count);
      EXPECT_THAT(NumbersAfter(rest, lead),
                  Pointwise(FloatNear(1e-4F), std::vector(all.end() - count, all.end())));
    }
  }
}

TEST(Snapshots, KeepRemovesOnlyTheOlderOnesOfItsPrefix) {
  const TinyJob job;
  for (const char* other : {"run_iter_01.solverstate", "run_iter_1.caffemodel.best",
                            "run_iter_1_iter_1.caffemodel", "run_iter_9.solverstate"}) {
    job.Write(other, "");
  }
  job.Write("run_iter_0.caffemodel.h5", "");  // Its state was never written.
  job.Train("run", "snapshot: 1 snapshot_keep: 2");
  EXPECT_EQ(Listing(job, "_iter_"),
            "run_iter_01.solverstate run_iter_1.caffemodel.best run_iter_1_iter_1.caffemodel "
            "run_iter_5.caffemodel run_iter_5.solverstate run_iter_6.caffemodel "
            "run_iter_6.solverstate run_iter_9.solverstate\n");
}

TEST(Snapshots, MinutesAskForThemOnAllRanksAtOnce) {
  const TinyJob job;
  job.Train("whole", "snapshot_minutes: 600", 2);
  EXPECT_EQ(Listing(job, "_iter_"), "whole_iter_6.caffemodel whole_iter_6.solverstate\n");
  // The time is always up, and the news takes a step at most.
  job.Train("run", "snapshot_minutes: 1e-12", 2);
  EXPECT_GE(States(job).size(), 3);
  EXPECT_EQ(job.Read("run_iter_6.caffemodel"), job.Read("whole_iter_6.caffemodel"));
}

TEST(Snapshots, AFullDiskFailsTheJobAndLeavesTheOlderOnes) {
  const TinyJob job;
  const std::string fields = R"(type: "Adam" snapshot_keep: 1 snapshot_prefix: "run" )";
  job.Train("run", R"(type: "Adam" max_iter: 2)");
  const std::string before = job.Read("run_iter_2.caffemodel");
  // The weights fit, and the state, with its two histories, does not.
  const size_t limit = job.Read("run_iter_2.solverstate").size() - 100;
  ASSERT_LT(before.size(), limit);
  for (const char* more : {"snapshot: 2 max_iter: 1000000000 random_seed: 8", "max_iter: 4"}) {
    const auto [status, log] =
        job.Caffe(fmt::format("train --solver=solver.prototxt --set='{}{}'", fields, more),
                  {.environment = fmt::format("prlimit --fsize={}", limit)});
    EXPECT_EQ(status, 1) << log;
    EXPECT_THAT(log, AllOf(HasSubstr(".solverstate\": File too large"), Not(HasSubstr("Done"))));
    EXPECT_EQ(Listing(job, "_iter_\\|tmp"), "run_iter_2.caffemodel run_iter_2.solverstate\n");
    EXPECT_EQ(job.Read("run_iter_2.caffemodel"), before);
  }
}

TEST(Snapshots, AStartRemovesTheDraftsOfItsOwnPrefix) {
  const TinyJob job;
  DraftFile own(job.Path("own"), "cut", "run_iter_");
  DraftFile other(job.Path("other"), "under way", "run2_iter_");
  job.Train("run");
  other.Publish();
  EXPECT_EQ(Listing(job, "tmp"), "\n");
}

TEST(Snapshots, NoneIsReplacedWithWeightsThatOverflowInTheUpdate) {
  const TinyJob job;
  job.Train("solver", "max_iter: 1");
  const std::string before = job.Read("solver_iter_1.caffemodel");
  const auto [status, log] = job.Caffe(
      "train --solver=solver.prototxt --set='max_iter: 1 base_lr: 1e30 weight_decay: 1e30'");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr(R"(layer "conv" has weights that are not finite at iteration 1)"));
  EXPECT_EQ(job.Read("solver_iter_1.caffemodel"), before);
}

// A job that trains until a script ends it. It tests often, so that it may end in a test.
class EndlessJob : public TinyJob {
 public:
  explicit EndlessJob(int ranks, std::string flags = "") : ranks_(ranks), flags_(std::move(flags)) {
    Edit("solver.prototxt", "base_lr: 0.02", "base_lr: 0.002 average_loss: 50");
    Edit("solver.prototxt", "max_iter: 6", "max_iter: 1000000000");
    Edit("solver.prototxt", "display: 1", "display: 4");
    Edit("solver.prototxt", "test_iter: 5", "test_iter: 9");
  }

  // In the script, $job is the launcher or the lone rank, `rank N` prints a rank's process, and
  // `await TEXT [COUNT]` waits for the log. Returns the job's status.
  int Run(const std::string& script, const std::string& fields = "",
          const std::string& output = ">log") const {
    const std::string launch = ranks_ > 1 ? fmt::format("launch --nproc_per_node={}", ranks_) : "";
    Write("log", "");
    Write("script.sh", fmt::format(R"sh(
      set -m  # Else a command in the background ignores SIGINT.
      await() {{
        while kill -0 $job && (($(grep -c "$1" log) < ${{2:-1}})); do sleep 0.01; done
      }}
      rank() {{
        for pid in $(grep -ls "^PPid:.$job$" /proc/[0-9]*/status | cut -d/ -f3); do
          grep -qzx RANK=$1 /proc/$pid/environ && echo $pid
        done
      }}
      OMP_NUM_THREADS=1 {} {} train $DOPPIO_TEST_FLAGS --solver=solver.prototxt \
        --set='snapshot_prefix: "run" {}' {} {} 2>&1 &
      job=$!
      trap 'kill -KILL $job' TERM
      {}
      wait $job)sh",
                                   Tool("caffe"), launch, fields, flags_, output, script));
    return RunShell(path(), "bash script.sh").status;
  }

  // From the newest snapshot on, the weights and the log are those of an unbroken run.
  void ExpectExactResume() const {
    ASSERT_THAT(States(*this), Not(IsEmpty())) << Read("log");
    const int last = ReadSolverState(States(*this)[0]).iteration + 6;
    const std::string fields = fmt::format("max_iter: {}", last);
    const std::string rest = Train("run", fields, ranks_, flags_ + " --resume");
    const std::string whole = Train("whole", fields, ranks_, flags_);
    EXPECT_THAT(rest, Not(HasSubstr("Passing over")));
    EXPECT_TRUE(Read(fmt::format("run_iter_{}.caffemodel", last)) ==
                Read(fmt::format("whole_iter_{}.caffemodel", last)));
    for (const char* lead : {kSmoothedLoss, kTestLoss}) {
      const std::vector<float> all = NumbersAfter(whole, lead);
      const std::vector<float> own = NumbersAfter(rest, lead);
      ASSERT_THAT(own, Not(IsEmpty())) << rest;
      EXPECT_EQ(own, std::vector(all.end() - std::ssize(own), all.end())) << lead;
    }
  }

 private:
  int ranks_;
  std::string flags_;
};

TEST(Snapshots, AreWholeOrAbsentAfterAKill) {
  const EndlessJob job(1);
  EXPECT_EQ(job.Run("await 'solver state' 3; kill -KILL $job", "snapshot: 1 snapshot_keep: 1"),
            128 + SIGKILL);
  job.ExpectExactResume();
  EXPECT_EQ(Listing(job, "tmp"), "\n");
}

TEST(Signals, OnAnyOneRankStopAllWithOneSnapshot) {
  const struct {
    int ranks;
    const char* flags;
    const char* kill;
  } kCases[] = {
      {4, "", "-INT $(rank 2)"},
      {2, "", "-TERM $job"},
      {1, "", "-USR2 $job"},
      {1, "--sighup_effect=stop", "-HUP $job"},
  };
  for (const auto& [ranks, flags, kill] : kCases) {
    SCOPED_TRACE(kill);
    const EndlessJob job(ranks, flags);
    EXPECT_EQ(job.Run(fmt::format("await 'Iteration 8 '; kill {}", kill)), 0) << job.Read("log");
    EXPECT_THAT(job.Read("log"), HasSubstr("Optimization stopped early."));
    EXPECT_THAT(States(job), SizeIs(1));
    job.ExpectExactResume();
  }
}

TEST(Signals, AskForASnapshotOrForNothing) {
  const EndlessJob two(2, "--sigint_effect=snapshot");
  EXPECT_EQ(two.Run(R"(await Solving
      kill -HUP $(rank 1); await 'solver state' 1
      kill -USR1 $(rank 0); await 'solver state' 2
      kill -INT $(rank 1); await 'solver state' 3
      kill -TERM $job)"),
            0);
  EXPECT_GE(States(two).size(), 3) << two.Read("log");

  const EndlessJob one(1, "--sigint_effect=none --sighup_effect=none");
  EXPECT_EQ(one.Run(R"(await Solving; kill -INT $job; kill -HUP $job
      await ', lr = ' $(($(grep -c ', lr = ' log) + 3)); kill -KILL $job)"),
            128 + SIGKILL);
  EXPECT_THAT(States(one), IsEmpty());
}

TEST(Signals, AClosedLogPipeDoesNotPreventTheSnapshot) {
  const EndlessJob job(1);
  ASSERT_EQ(mkfifo(job.Path("pipe").c_str(), 0600), 0);
  EXPECT_EQ(job.Run("grep -q 'Iteration 8 ' pipe; kill -INT $job", "", ">pipe"), 0);
  job.ExpectExactResume();
}

TEST(Signals, CutATestShortAndTheResumedJobRunsOnlyThatOne) {
  const EndlessJob job(2);
  const std::string nets = "test_initialization: false test_iter: [5, ";
  EXPECT_EQ(job.Run("await 'net (#1)'; kill -TERM $(rank 1)", nets + "1000000000]"), 0);
  EXPECT_THAT(job.Read("log"), HasSubstr("Test interrupted."));
  const std::string fields = nets + "7] max_iter: 6";
  std::vector<float> losses = NumbersAfter(job.Read("log"), kTestLoss);
  for (const float loss : NumbersAfter(job.Train("run", fields, 2, "--resume"), kTestLoss)) {
    losses.push_back(loss);
  }
  EXPECT_THAT(losses, AllOf(SizeIs(4), NumbersAfter(job.Train("whole", fields, 2), kTestLoss)));
}

TEST(Signals, EndAJobThatIsStartingOrThatASecondCtrlCGivesUpOn) {
  const EndlessJob starting(1, "--weights=silent");
  ASSERT_EQ(mkfifo(starting.Path("silent").c_str(), 0600), 0);
  EXPECT_EQ(starting.Run("await Finetuning; kill -TERM $job"), 128 + SIGTERM);

  // Rank 0 can agree on nothing with a frozen rank.
  const EndlessJob stuck(2);
  EXPECT_NE(stuck.Run(R"(await Solving; root=$(rank 0); frozen=$(rank 1); kill -STOP $frozen
      while kill -INT $root; do sleep 0.1; done; kill -KILL $frozen)"),
            0);
  EXPECT_THAT(stuck.Read("log"), HasSubstr("rank 0 died of signal 2"));
}

TEST(LostRank, RankZeroSavesTheLastCommittedIteration) {
  // On a GPU the first are NCCL's sums, and the second go through the host.
  for (const char* flags : {"--bucket_bytes=256", "--reduce=hierarchical"}) {
    SCOPED_TRACE(flags);
    const EndlessJob job(3, flags);
    EXPECT_EQ(job.Run("await 'Iteration 8 '; kill -KILL $(rank 2)"), 1);
    EXPECT_THAT(job.Read("log"), HasSubstr("rank 2 on "));
    EXPECT_THAT(States(job), SizeIs(1));
    job.ExpectExactResume();
  }
}

TEST(LostRank, IsAFailureThoughTheLauncherThenAsksToStop) {
  const EndlessJob job(2);
  EXPECT_EQ(job.Run(R"(await 'Iteration 8 '; root=$(rank 0); other=$(rank 1)
      kill -STOP $other; kill -TERM $root; kill -KILL $other)"),
            1);
  const std::string log = job.Read("log");
  EXPECT_THAT(log, AllOf(HasSubstr("rank 1 on "), HasSubstr("rank 0 exited with status 1")));
  EXPECT_THAT(States(job), SizeIs(1));
}

}  // namespace
}  // namespace doppio::test
