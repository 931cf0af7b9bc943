// --report_dir and caffe plot, through the program.

#include <gmock/gmock.h>

#include "report/report_folder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Metrics MetricsIn(const TinyJob& job, const std::string& folder) {
  return ReadReportFolder(job.Path(folder)).metrics;
}

TEST(ReportDir, HasEachRankAndTheNetInItsPage) {
  const TinyJob job;
  job.Train("run", "", 2, "--report_dir=out/report");
  const std::string page = job.Read("out/report/report.html");
  for (const char* part :
       {"<h1>tiny</h1>", "2 ranks on 1 host", "<h2>loss</h2>", "<h2>accuracy</h2>",
        "<h2>learning rate</h2>", "<h2>images per second</h2>", "rank 0 on", "rank 1 on",
        "Convolution, BatchNorm, Scale, ReLU  4x5x4x4"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
}

TEST(ReportDir, OfAResumedRunEqualsThatOfAnUnbrokenOne) {
  const TinyJob job;
  job.Train("whole", "", 1, "--report_dir=whole");
  job.Train("run", "max_iter: 5 snapshot: 3", 1, "--report_dir=broken");
  job.Train("run", "", 1, "--report_dir=broken --snapshot=run_iter_3.solverstate");
  const Metrics whole = MetricsIn(job, "whole");
  const Metrics resumed = MetricsIn(job, "broken");
  EXPECT_EQ(whole["loss"].size(), 7);
  for (const char* column : {"loss", "learning_rate", "train/loss", "test/accuracy", "test/loss"}) {
    EXPECT_EQ(resumed[column], whole[column]) << column;
  }
  EXPECT_GT(resumed["seconds"].at(3), resumed["seconds"].at(2));
  // It has branched off at 3, so the curves of the run that reached 5 are kept.
  EXPECT_EQ(MetricsIn(job, "broken/earlier-1")["loss"].size(), 6);
  job.Train("run", "max_iter: 8", 1, "--report_dir=broken --resume");
  EXPECT_EQ(MetricsIn(job, "broken")["loss"].size(), 9);
  EXPECT_FALSE(job.Has("broken/earlier-2"));
}

TEST(ReportDir, IsNotContinuedByAnotherRun) {
  const TinyJob job;
  job.Train("first", "", 1, "--report_dir=report");
  job.Train("second", "max_iter: 3");
  job.Train("second", "", 1, "--report_dir=report --resume");
  EXPECT_EQ(MetricsIn(job, "report/earlier-1")["loss"].size(), 7);
  EXPECT_EQ(MetricsIn(job, "report")["loss"].begin()->first, 3);
}

TEST(ReportDir, ShowsOnlySettingsThatRan) {
  const TinyJob job;
  job.Train("base", "max_iter: 1");
  const std::string flags = "--report_dir=. --resume --weights=base_iter_1.caffemodel";
  job.Train("run", "base_lr: 0.5 max_iter: 2", 1, flags);
  job.Train("run", "base_lr: 0.75 max_iter: 2", 1, flags);  // It has nothing left to train.
  job.Train("run", "base_lr: 0.25 max_iter: 4", 1, flags);
  EXPECT_THAT(job.Read("resolved_solver_before_2.prototxt"), HasSubstr("base_lr: 0.5\n"));
  EXPECT_THAT(job.Read("resolved_solver.prototxt"),
              testing::AllOf(HasSubstr("base_lr: 0.25\n"),
                             HasSubstr("weights: \"base_iter_1.caffemodel\"")));
  EXPECT_FALSE(job.Has("resolved_train_net_before_2.prototxt"));
}

TEST(ReportDir, SetsAnotherRunsReportAside) {
  const TinyJob job;
  job.Train("run", "", 1, "--report_dir=.");
  const std::string first = job.Read("metrics.csv");
  job.Train("run", "max_iter: 2", 1, "--report_dir=.");
  EXPECT_EQ(job.Read("earlier-1/metrics.csv"), first);
  EXPECT_EQ(MetricsIn(job, ".")["loss"].size(), 3);

  job.Write("metrics.csv", "iteration,loss\n0,edited\n");
  EXPECT_THAT(job.Train("run", "", 1, "--report_dir=. --snapshot=run_iter_2.solverstate"),
              HasSubstr("metrics.csv:2: the report cannot be continued"));
  EXPECT_THAT(job.Read("earlier-2/metrics.csv"), HasSubstr("edited"));
}

TEST(ReportDir, HasASolverThatRepeatsTheRun) {
  const TinyJob job;
  job.Edit("solver.prototxt", "random_seed: 7", "");
  job.Train("run", "base_lr: 0.01", 1, "--report_dir=report");
  std::filesystem::remove(job.Path("net.prototxt"));
  const ProcessResult again = job.Caffe(
      R"(train --solver=report/resolved_solver.prototxt --set='snapshot_prefix: "again"')");
  ASSERT_EQ(again.status, 0) << again.output;
  EXPECT_EQ(job.Weights("again_iter_6.caffemodel"), job.Weights("run_iter_6.caffemodel"));
  EXPECT_THAT(again.output, HasSubstr("Test net output #0: accuracy"));
}

TEST(ReportDir, ShowsHowAFailedRunEnded) {
  const TinyJob job;
  EXPECT_EQ(
      job.Caffe("train --solver=solver.prototxt --report_dir=report --set='base_lr: 1e30'").status,
      1);
  EXPECT_GE(MetricsIn(job, "report")["loss"].size(), 2);
}

TEST(ReportDir, ThatCannotBeMadeStopsAllRanksBeforeTheFirstStep) {
  const TinyJob job;
  const auto [status, log] =
      job.Caffe("train --solver=solver.prototxt --report_dir=net.prototxt/a", {.ranks = 2});
  EXPECT_EQ(status, 1);
  EXPECT_EQ(CountOf(log, "--report_dir: error: "), 1) << log;
  EXPECT_THAT(log, Not(HasSubstr("Iteration")));
}

TEST(ReportDir, ThatFailsLaterDoesNotEndTheRun) {
  const TempDir folder;
  ReportFolder::Prepare(folder.Path("report"));
  ReportFolder report(folder.Path("report"), {}, 0, ReportFolder::Lineage::kOtherRun);
  std::filesystem::remove_all(folder.Path("report"));
  report.Add(0, {{"loss", 2}});
  std::filesystem::create_directory(folder.Path("report"));
  report.Save();
  EXPECT_EQ(ReadReportFolder(folder.Path("report")).metrics["loss"].at(0), 2);
}

TEST(Plot, OverlaysLogsAndReports) {
  const TinyJob job;
  job.Write("first.log", job.Train("run", "", 2, "--report_dir=second"));
  ASSERT_EQ(
      RunShell(job.path(), Tool("caffe") + " plot first.log second second/metrics.csv").status, 0);
  const std::string page = job.Read("plot.html");
  EXPECT_EQ(CountOf(page, "<h2>loss</h2>"), 1);
  for (const char* part : {"first.log, test", "second, train", "second/metrics.csv, test",
                           "first.log, all ranks", "second, rank 1"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
}

TEST(Plot, RefusesWhatIsNoLogAndKeepsItsSources) {
  const TinyJob job;
  job.Write("a.log", "Iteration 0, loss = 1\n");
  job.Write("EARLY.CSV", "iteration,loss\n  \n");
  const struct {
    const char* arguments;
    const char* message;
  } kCases[] = {{"", "is given no LOG"},
                {"a.log net.prototxt", "net.prototxt: error: it has no line such as"},
                {"EARLY.CSV", "it has no values yet"},
                {"a.log absent.log", "absent.log"},
                {"a.log --output=./a.log", "would replace"},
                {"a.log --solver=x", "does not take this flag"}};
  for (const auto& [arguments, message] : kCases) {
    const auto [status, log] = RunShell(job.path(), Tool("caffe") + " plot " + arguments);
    EXPECT_EQ(status, 1) << arguments;
    EXPECT_THAT(log, HasSubstr(message));
  }
  EXPECT_FALSE(job.Has("plot.html"));
}

}  // namespace
}  // namespace doppio::test
