// A run that meets a value that is not finite says where it began.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <limits>

#include "format/io/hdf5_writer.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// Each record is one number, which is 1 apart from the one at `position`.
void WriteRecords(const TinyJob& job, int position, float odd) {
  std::vector<float> x(32, 1);
  x[position] = odd;
  Hdf5Writer table(job.Path("rows.h5"));
  table.AddFloats("x", {std::ssize(x), 1}, x);
  table.Save();
  job.Write("tables.txt", "rows.h5\n");
}

// `layers` lead from "y", which is x times a weight that stays 1, to "z".
void WriteNet(const TinyJob& job, const std::string& layers) {
  job.Write("net.prototxt", fmt::format(R"(layer {{ name: "rows" type: "HDF5Data" top: "x"
      hdf5_data_param {{ source: "tables.txt" batch_size: 1 }} }}
    layer {{ name: "gain" type: "Scale" bottom: "x" top: "y" }}
    {}
    layer {{ name: "loss" type: "Reduction" bottom: "z" top: "loss" loss_weight: 1 }})",
                                        layers));
}

TEST(Divergence, NamesTheIterationTheLayerThePassAndTheRank) {
  const std::string root = R"(layer { name: "root" type: "Power" bottom: "y" top: "z"
                                      power_param { power: 0.5 } })";
  const std::string idle = R"(layer { name: "idle" type: "Log" bottom: "y" top: "unused" })";
  const std::string pass = R"(layer { name: "pass" type: "Power" bottom: "y" top: "z" })";
  const struct {
    const char* why;
    int ranks;
    int iter_size;
    int position;
    float odd;
    std::string layers;
    const char* message;
  } kCases[] = {
      {"the root of -1, on one rank", 3, 1, 8, -1, root,
       R"(net.prototxt:4: error: training diverged at iteration 2: the loss is nan; )"
       R"(layer "root" \(Power\) is the first .* forward pass on rank 2 \(.+\))"},
      {"the slope of the root at 0, in a rank's first shard", 2, 2, 6, 0, root,
       R"(iteration 1: the loss is 0.75, but .* layer "root" .* backward pass on rank 1 )"},
      {"an earlier NaN that reaches nothing is not the cause", 1, 2, 5, -1, idle + root,
       "iteration 2: .* layer \"root\" .* forward pass\n"},
      {"a bad record, in the last step before a snapshot", 1, 1, 3,
       std::numeric_limits<float>::infinity(), root,
       R"(iteration 3: the loss is inf; .* not finite, in the data of "rows")"},
      {"only the gradient's norm overflows", 1, 1, 2, 1e30F, pass,
       R"(iteration 2: the loss is 1e\+30, .* layer "gain" \(Scale\) has the largest gradient)"},
  };
  for (const auto& [why, ranks, iter_size, position, odd, layers, message] : kCases) {
    SCOPED_TRACE(why);
    const TinyJob job;
    WriteRecords(job, position, odd);
    WriteNet(job, layers);
    // Without displays, a GPU is a step further before the host knows.
    const auto [status, log] =
        job.Caffe(fmt::format("train --solver=solver.prototxt --set='base_lr: 0 display: 0 "
                              "test_iter: [] test_interval: 0 snapshot: 4 iter_size: {}'",
                              iter_size),
                  {.ranks = ranks});
    EXPECT_EQ(status, 1);
    EXPECT_THAT(log, ContainsRegex(message));
    EXPECT_EQ(CountOf(log, "error: "), 1) << log;
    EXPECT_FALSE(job.Has("solver_iter_4.caffemodel"));
  }
}

// The step that is replayed must have the same records and masks: with others, all stays finite.
TEST(Divergence, ReplaysTheMasksOfTheStepThatFailed) {
  const TinyJob job;
  WriteRecords(job, 0, 1);
  WriteNet(job, R"(
    layer { name: "drop" type: "Dropout" bottom: "y" top: "y" dropout_param { dropout_ratio: 0.05 } }
    layer { name: "log" type: "Log" bottom: "y" top: "z" })");
  const auto [status, log] = job.Caffe(
      "train --solver=solver.prototxt --set='base_lr: 0 display: 0 test_iter: [] test_interval: 0 "
      "max_iter: 1000'");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr(R"(the loss is -inf; layer "log" (Log) is the first)"));
}

TEST(Divergence, NamesWeightsThatAnUpdateOverflowed) {
  const TinyJob job;
  WriteRecords(job, 0, 1e10F);
  WriteNet(job, R"(layer { name: "pass" type: "Power" bottom: "y" top: "z" })");
  const auto [status, log] = job.Caffe(
      "train --solver=solver.prototxt --set='base_lr: 1e30 test_iter: [] test_interval: 0'");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, ContainsRegex(R"(iteration 1: .* layer "gain" \(Scale\) has weights that)"));
}

}  // namespace
}  // namespace doppio::test
