// `caffe ranktable`, and ranks that run in folders of their own.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "format/io/hdf5_writer.h"
#include "format/io/stored_blob.h"
#include "support/image_files.h"
#include "support/tiny_job.h"
#include "world/rank_table.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

ProcessResult Ranktable(const TempDir& dir, const std::string& arguments) {
  // A script exports the table's name before the table exists.
  return RunShell(dir.path(),
                  fmt::format("RANK_TABLE_FILE=t.json {} ranktable {}", Tool("caffe"), arguments));
}

TEST(Ranktable, WritesServersInTheOrderOfTheirIds) {
  const TempDir dir;
  const ProcessResult result = Ranktable(dir, "'--hosts=n[10,9]:2,10.0.0.1' >t.json");
  ASSERT_EQ(result.status, 0) << result.output;
  std::vector<std::string> ranks;
  for (const RankTable::Server& server : ReadRankTable(dir.Path("t.json"), {}).servers) {
    for (const auto& [device, rank] : server.devices) {
      ranks.push_back(fmt::format("{} {}:{}", rank, server.address, device));
    }
  }
  EXPECT_THAT(ranks, ElementsAre("0 10.0.0.1:0", "1 n9:0", "2 n9:1", "3 n10:0", "4 n10:1"));
}

TEST(Ranktable, PrintsPlannedNodeRanks) {
  const TempDir dir;
  dir.Write("net.conf",
            "SwitchName=a Nodes=n[0,2]\nSwitchName=b Nodes=n[1,3]\nSwitchName=t Switches=a,b");
  const ProcessResult given = Ranktable(dir, "--topology=net.conf --hosts=n1,n2:8,n3,n0 >ranks");
  EXPECT_EQ(dir.Read("ranks"), "n1 0\nn3 1\nn2 2\nn0 3\n");
  EXPECT_THAT(given.output, HasSubstr("4 times in this order, and 8 in the order given"));
  EXPECT_EQ(Ranktable(dir, "--topology=net.conf >ranks").status, 0);
  EXPECT_EQ(dir.Read("ranks"), "n0 0\nn2 1\nn1 2\nn3 3\n");
}

TEST(Ranktable, RefusesByName) {
  const TempDir dir;
  dir.Write("net.conf", "SwitchName=a Nodes=n0");
  const struct {
    const char* arguments;
    const char* message;
  } kCases[] = {
      {"", "--hosts: error: caffe ranktable needs this flag"},
      {"--hosts=a:0", "--hosts: error: \"a:0\" is not a host"},
      {"--hosts=:8", "--hosts: error: \":8\" is not a host"},
      {"--hosts=a:8,A:8", "--hosts: error: it names A twice"},
      {"'--hosts=n[1-999]:999'", "--hosts: error: it makes more than"},
      {"--hosts=a --solver=s", "--solver: error: caffe ranktable does not take"},
      {"--hosts=n1 --topology=net.conf", "net.conf: error: no switch lists host n1"},
      {"--hosts=a >/dev/full", "cannot write to the standard output"},
  };
  for (const auto& [arguments, message] : kCases) {
    const ProcessResult result = Ranktable(dir, arguments);
    EXPECT_EQ(result.status, 1) << arguments;
    EXPECT_THAT(result.output, HasSubstr(message));
  }
}

// Runs a verb in the job's folder device0.
ProcessResult InOwnFolder(const TinyJob& job, const std::string& verb, const std::string& flags) {
  std::filesystem::create_directory(job.Path("device0"));
  return RunShell(
      job.Path("device0"),
      fmt::format("{} {} --solver=../solver.prototxt --threads=1 {}", Tool("caffe"), verb, flags));
}

// Adds a mean file, and a layer for each kind of list, whose entries are relative too.
void AddEveryKindOfInput(const TinyJob& job) {
  WriteBlobFile(job.Path("mean.binaryproto"), {{1, 3, 8, 8}, std::vector<float>(192, 100)});
  job.Edit("net.prototxt", "mean_value: 128", R"(mean_file: "mean.binaryproto")");
  job.Write("a.png", ImageFile(RandomImage(8, 8, 3, /*seed=*/1)));
  job.Write("images.txt", "a.png 0\n");
  job.Write("windows.txt", "# 0\na.png\n3\n8\n8\n2\n1 0.9 0 0 5 5\n0 0.1 1 1 7 7\n");
  Hdf5Writer table(job.Path("rows.h5"));
  table.AddFloats("rows", {1, 1}, std::vector{1.0F});
  table.Save();
  job.Write("tables.txt", "rows.h5 rows.h5\n");
  job.Write("net.prototxt", job.Read("net.prototxt") + R"(
    layer { name: "i" type: "ImageData" top: "i" top: "il"
      image_data_param { source: "images.txt" batch_size: 1 } }
    layer { name: "w" type: "WindowData" top: "w" top: "wl" transform_param { crop_size: 4 }
      window_data_param { source: "windows.txt" batch_size: 4 } }
    layer { name: "h" type: "HDF5Data" top: "rows"
      hdf5_data_param { source: "tables.txt" batch_size: 1 } }
    layer { name: "s" type: "Silence" bottom: "i" bottom: "il" bottom: "w" bottom: "wl" })");
}

TEST(BesideTheSolver, LieAllKindsOfInputButNoOutput) {
  const TinyJob job;
  AddEveryKindOfInput(job);
  job.Train("first", "snapshot: 3");
  job.Train("tuned", R"(weights: "first_iter_6.caffemodel")");

  const ProcessResult tuned = InOwnFolder(
      job, "train", R"(--set='snapshot_prefix: "own" weights: "first_iter_6.caffemodel"')");
  ASSERT_EQ(tuned.status, 0) << tuned.output;
  EXPECT_EQ(CountOf(tuned.output, "beside the solver"), 1);
  EXPECT_FALSE(job.Has("own_iter_6.caffemodel"));
  EXPECT_EQ(job.Weights("device0/own_iter_6.caffemodel"), job.Weights("tuned_iter_6.caffemodel"));

  const ProcessResult resumed = InOwnFolder(job, "train", "--snapshot=first_iter_3.solverstate");
  ASSERT_EQ(resumed.status, 0) << resumed.output;
  EXPECT_EQ(job.Weights("solver_iter_6.caffemodel"), job.Weights("first_iter_6.caffemodel"));
  EXPECT_THAT(InOwnFolder(job, "check", "").output, HasSubstr("no problems found"));
}

TEST(BesideTheSolver, ComesAfterTheWorkingDirectory) {
  const TinyJob job;
  std::filesystem::create_directory(job.Path("device0"));
  job.Write("device0/net.prototxt", job.Read("net.prototxt"));
  job.Edit("device0/net.prototxt", "tiny", "nearer");
  EXPECT_THAT(InOwnFolder(job, "train", "").output, HasSubstr("Solving nearer"));
}

TEST(BesideTheSolver, IsNamedWithTheWorkingDirectoryIfNeitherHasTheFile) {
  const TinyJob job;
  const std::string folder = std::filesystem::canonical(job.path());
  const auto both = HasSubstr(
      fmt::format("working directory, {0}/device0, or else beside the solver, in {0}", folder));
  EXPECT_THAT(InOwnFolder(job, "train", "--weights=absent").output,
              AllOf(HasSubstr("cannot read \"absent\""), both));
  std::filesystem::remove_all(job.Path("train_lmdb"));
  EXPECT_THAT(InOwnFolder(job, "train", "").output,
              AllOf(HasSubstr("train_lmdb\" does not"), both));
  EXPECT_THAT(job.Caffe("train --solver=solver.prototxt").output, Not(HasSubstr("beside")));
}

}  // namespace
}  // namespace doppio::test
