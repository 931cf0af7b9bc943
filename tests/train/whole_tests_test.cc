// Tests of a solver that has no test_iter.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::HasSubstr;

// Its 17 test records are not mirrored at random.
class WholeSetJob : public TinyJob {
 public:
  explicit WholeSetJob(const std::string& test_nets = "test_state {}") {
    Edit("solver.prototxt", "test_iter: 5", test_nets);
    Edit("net.prototxt", "mirror: true }\n  data_param { source: \"test",
         "}\n  data_param { source: \"test");
  }
};

TEST(WholeTests, EqualBatchesOfOneRecord) {
  const struct {
    const char* why;
    int batch_size;
    int ranks;
  } kCases[] = {{"two records are left", 3, 1},
                {"the ranks have unequal shares", 3, 3},
                {"none is left", 17, 1},
                {"fewer records than a batch, and fewer batches than ranks", 20, 2}};
  for (const auto& [why, batch_size, ranks] : kCases) {
    const WholeSetJob job;
    const std::string net = job.Read("net.prototxt");
    job.Edit("net.prototxt", "batch_size: 3",
             fmt::format("batch_size: {} shuffle: true", batch_size));
    const std::string log = job.Train("run", "max_iter: 5 snapshot: 3", ranks);
    EXPECT_THAT(log, HasSubstr("Each test covers all 17 records"));
    const std::vector<float> accuracies = NumbersAfter(log, "Test net output #0: accuracy = ");
    const std::vector<float> losses = NumbersAfter(log, "Test net output #1: loss = ");
    ASSERT_EQ(losses.size(), 3) << log;

    job.Write("net.prototxt", net);
    job.Edit("net.prototxt", "batch_size: 3", "batch_size: 1");
    for (size_t test = 1; const int iteration : {3, 5}) {
      const std::string alone = job.Caffe(fmt::format("test --model=net.prototxt --iterations=17 "
                                                      "--weights=run_iter_{}.caffemodel",
                                                      iteration))
                                    .output;
      EXPECT_NEAR(accuracies[test], NumbersAfter(alone, "] accuracy = ").at(0), 1e-5) << why;
      EXPECT_NEAR(losses[test], NumbersAfter(alone, "] loss = ").at(0), 5e-5) << why;
      ++test;
    }
  }
}

TEST(WholeTests, FindTheirNets) {
  const struct {
    const char* why;
    const char* fields;
    int nets;
  } kCases[] = {{"the net of both phases", R"(best_output: "loss")", 1},
                {"named nets replace it", R"(test_net: ["net.prototxt", "net.prototxt"])", 2},
                {"one for each state", "test_state {} test_state { level: 1 } test_state {}", 3},
                {"an empty list removes the tests", "test_iter: []", 0},
                {"as in Caffe, an interval alone makes none", "", 0}};
  const WholeSetJob job("");
  for (const auto& [why, fields, nets] : kCases) {
    const std::string log = job.Train("run", fmt::format("max_iter: 1 {}", fields));
    EXPECT_EQ(CountOf(log, "Iteration 0, Testing net"), nets) << why;
    EXPECT_EQ(CountOf(log, "test_interval has no effect"), nets == 0 ? 1 : 0) << why;
  }
}

TEST(WholeTests, AreRefusedWhereThereIsNoOnePass) {
  const struct {
    const char* layer;
    const char* message;
  } kCases[] = {
      {R"(name: "more" type: "Data" top: "y" data_param { source: "train_lmdb" batch_size: 3 })",
       "give the solver a test_iter"},
      {R"(name: "r" type: "Reshape" bottom: "score" top: "y" reshape_param { shape { dim: 12 } })",
       "in the last batch, of 2 records: layer \"r\""}};
  for (const auto& [layer, message] : kCases) {
    const WholeSetJob job;
    job.Write("net.prototxt", job.Read("net.prototxt") +
                                  fmt::format("layer {{ {} include {{ phase: TEST }} }}", layer));
    for (const char* verb : {"train", "check"}) {
      const auto [status, log] = job.Caffe(fmt::format("{} --solver=solver.prototxt", verb));
      EXPECT_EQ(status, 1) << verb;
      EXPECT_THAT(log, HasSubstr(message)) << verb;
    }
  }
}

}  // namespace
}  // namespace doppio::test
