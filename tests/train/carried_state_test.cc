// What layers carry from batch to batch: through a snapshot, and on several ranks.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/random.h"
#include "format/io/hdf5_writer.h"
#include "support/hdf5_dataset.h"
#include "support/tiny_job.h"
#include "train/close_to.h"

namespace doppio::test {
namespace {

using ::testing::HasSubstr;
using ::testing::SizeIs;

constexpr int kSteps = 3;  // In a batch.

// Two streams, whose sequences start anew every `length` steps. The list is NAME.txt.
void WriteSequences(const TinyJob& job, const std::string& name, int length, uint64_t seed) {
  constexpr int kRows = 60;
  std::vector<float> x(size_t{kRows} * 2 * 4);
  for (size_t i = 0; i < x.size(); ++i) x[i] = RandomStream(seed).Uniform(i) - 0.5F;
  std::vector<float> flags(size_t{kRows} * 2);
  for (int i = 0; i < kRows * 2; ++i) flags[i] = i / 2 % length == 0 ? 0 : 1;
  Hdf5Writer table(job.Path(name + ".h5"));
  table.AddFloats("x", {kRows, 2, 4}, x);
  table.AddFloats("flags", {kRows, 2}, flags);
  table.Save();
  job.Write(name + ".txt", name + ".h5\n");
}

void WriteRecurrentNet(const TinyJob& job, const char* type, const char* source) {
  job.Write("net.prototxt", fmt::format(R"(
    layer {{ name: "rows" type: "HDF5Data" top: "x" top: "flags"
             hdf5_data_param {{ source: "{}" batch_size: {} }} }}
    layer {{ name: "memory" type: "{}" bottom: "x" bottom: "flags" top: "y"
             recurrent_param {{ num_output: 4 weight_filler {{ type: "gaussian" std: 0.7 }} }} }}
    layer {{ name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "x" top: "loss" }})",
                                        source, kSteps, type));
}

TEST(RecurrentState, GoesOnThroughASnapshot) {
  const struct {
    const char* type;
    int ranks;
    const char* fields;
    const char* suffix;
  } kCases[] = {
      {"LSTM", 1, "", ""},
      {"RNN", 1, "snapshot_format: HDF5", ".h5"},
      {"LSTM", 2, "iter_size: 2", ""},
  };
  for (const auto& [type, ranks, fields, suffix] : kCases) {
    SCOPED_TRACE(fmt::format("{} on {} ranks", type, ranks));
    const TinyJob job;
    for (int rank = 0; rank < ranks; ++rank) {
      WriteSequences(job, fmt::format("part{}", rank), /*length=*/1000, rank);
    }
    WriteRecurrentNet(job, type, "part%#.txt");
    const std::string whole = job.Train("whole", fmt::format("snapshot: 3 {}", fields), ranks);
    const std::string rest = job.Train(
        "rest", fields, ranks, fmt::format("--snapshot=whole_iter_3.solverstate{}", suffix));
    EXPECT_EQ(job.Weights(fmt::format("rest_iter_6.caffemodel{}", suffix)),
              job.Weights(fmt::format("whole_iter_6.caffemodel{}", suffix)));
    const std::vector<float> tests = NumbersAfter(whole, "Test net output #0: loss = ");
    ASSERT_THAT(tests, SizeIs(3));
    EXPECT_EQ(NumbersAfter(rest, "Test net output #0: loss = "),
              std::vector(tests.begin() + 1, tests.end()));
  }
}

TEST(RecurrentState, OnSeveralRanksIsThatOfOneProcessOrIsRefused) {
  const TinyJob job;
  WriteRecurrentNet(job, "LSTM", "all.txt");
  WriteSequences(job, "all", /*length=*/kSteps, 1);
  job.Train("one", "iter_size: 2");
  job.Train("two", "", 2);
  EXPECT_THAT(job.Weights("two_iter_6.caffemodel"), CloseTo(job.Weights("one_iter_6.caffemodel")));

  WriteSequences(job, "all", /*length=*/2 * kSteps, 1);
  job.Train("alone");
  const ProcessResult result = job.Caffe("train --solver=solver.prototxt", {.ranks = 2});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, HasSubstr(R"(layer "memory" (LSTM): a sequence runs on)"));
  EXPECT_THAT(NumbersAfter(result.output, "iters), loss = "), SizeIs(0));
}

class ResumedRows : public ::testing::Test {
 protected:
  ResumedRows() {
    for (const char* phase : {"TRAIN", "TEST"}) {
      job_.Write("net.prototxt", job_.Read("net.prototxt") + fmt::format(R"(
        layer {{ name: "keep" type: "HDF5Output" bottom: "score" bottom: "label"
                 hdf5_output_param {{ file_name: "{0}%#.h5" }} include {{ phase: {0} }} }})",
                                                                         phase));
    }
  }

  std::vector<std::vector<float>> Scores() const {
    std::vector<std::vector<float>> scores;
    for (const char* file : {"TRAIN0.h5", "TRAIN1.h5", "TEST0.h5", "TEST1.h5"}) {
      scores.push_back(ReadHdf5Dataset(job_.Path(file), "data").data);
    }
    return scores;
  }

  const TinyJob job_;
};

TEST_F(ResumedRows, AreThoseOfAnUnbrokenRun) {
  job_.Train("whole", "", 2);
  const std::vector<std::vector<float>> whole = Scores();
  job_.Train("run", "max_iter: 3", 2);
  ASSERT_NE(Scores(), whole);
  job_.Train("run", "", 2, "--resume");
  EXPECT_EQ(Scores(), whole);
}

TEST_F(ResumedRows, ThatAreMissingAreRefusedUnlessTheFileIsRemoved) {
  job_.Train("long", "max_iter: 4");
  job_.Train("short", "max_iter: 1");
  const ProcessResult result =
      job_.Caffe("train --solver=solver.prototxt --snapshot=long_iter_4.solverstate");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, HasSubstr("rows, but the snapshot was taken after"));
  job_.Train("other", "random_seed: 99");
  EXPECT_THAT(
      job_.Caffe("train --solver=solver.prototxt --snapshot=long_iter_4.solverstate").output,
      HasSubstr("holds the rows of another run"));
  for (const char* file : {"TRAIN0.h5", "TEST0.h5"}) std::filesystem::remove(job_.Path(file));
  EXPECT_THAT(job_.Train("long", "", 1, "--resume"), HasSubstr("starts anew"));
}

}  // namespace
}  // namespace doppio::test
