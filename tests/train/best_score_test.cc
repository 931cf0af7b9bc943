// best_output and early stopping.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// It tests after each step, and the test at iteration t gives the output "value" = values[t].
class ScriptedJob : public TinyJob {
 public:
  explicit ScriptedJob(const std::vector<int>& values) {
    std::vector<StoreRecord> records;
    records.reserve(values.size());
    for (const int value : values) records.push_back({{0}, value});
    WriteStore(Path("values"), {1, 1, 1}, records);
    Write("values.prototxt", R"(
      layer { name: "in" type: "Data" top: "x" top: "value" data_param { source: "values" batch_size: 1 } })");
    Edit("solver.prototxt", "test_iter: 5\ntest_interval: 3",
         R"(test_iter: 1 test_interval: 1 test_net: "values.prototxt" best_output: "value")");
    Edit("solver.prototxt", "max_iter: 6", fmt::format("max_iter: {}", values.size() - 1));
  }

  std::vector<int> Snapshots(const std::string& prefix) const {
    std::vector<int> found;
    for (int t = 0; t < 10; ++t) {
      if (std::filesystem::exists(Path(fmt::format("{}_iter_{}.solverstate", prefix, t)))) {
        found.push_back(t);
      }
    }
    return found;
  }
};

const std::vector<int> kValues = {3, 5, 4, 6, 7, 7, 2, 9, 1, 4};

TEST(BestScore, EarnsASnapshotAndStopsEarly) {
  const struct {
    const char* why;
    const char* fields;
    int best;
    std::vector<int> snapshots;
  } kCases[] = {
      {"the greatest", "", 7, {7, 9}},
      {"the least", "best_mode: MIN", 8, {8, 9}},
      {"the last weights are tested too", "test_interval: 4", 9, {9}},
      {"snapshot_keep spares it", "snapshot: 1 snapshot_keep: 1", 7, {7, 9}},
      {"a regular snapshot outlasts its time as the best", "snapshot: 3", 7, {3, 6, 7, 9}},
      {"a tie is no gain", "early_stop_patience: 2", 4, {4, 6}},
      {"a gain restores the patience", "early_stop_patience: 3", 7, {7, 9}},
      {"a gain that is too small is still the best",
       "early_stop_patience: 2 early_stop_min_delta: 1",
       3,
       {3}},
      {"small gains add up", "early_stop_patience: 3 early_stop_min_delta: 1", 7, {7, 9}},
  };
  for (const auto& [why, fields, best, snapshots] : kCases) {
    const ScriptedJob job(kValues);
    const std::string log = job.Train("run", fields);
    EXPECT_THAT(log, HasSubstr(fmt::format("at iteration {}, in run_best.caffemodel", best)))
        << why;
    EXPECT_EQ(job.Snapshots("run"), snapshots) << why;
    EXPECT_EQ(job.Read("run_best.caffemodel"),
              job.Read(fmt::format("run_iter_{}.caffemodel", best)))
        << why;
    EXPECT_EQ(CountOf(log, "Early stopping"), snapshots.back() < 9 ? 1 : 0) << why;
    EXPECT_THAT(log, Not(HasSubstr("Moved "))) << why;
  }
}

TEST(BestScore, OfALossIsItsLeastOnAnyNumberOfRanks) {
  const TinyJob job;
  job.Edit("solver.prototxt", "test_iter: 5", R"(best_output: "loss")");
  for (const int ranks : {1, 3}) {
    const std::string log = job.Train(fmt::format("on{}", ranks), "test_interval: 1", ranks,
                                      "--global_batch=8 --reproducible");
    const std::vector<float> losses = NumbersAfter(log, "Test net output #1: loss = ");
    const auto least = std::ranges::min_element(losses);
    EXPECT_THAT(log, HasSubstr(fmt::format("Best loss: {:g} at iteration {},", *least,
                                           least - losses.begin())));
  }
  EXPECT_EQ(job.Read("on1_best.caffemodel"), job.Read("on3_best.caffemodel"));
}

TEST(BestScore, Resumes) {
  for (const char* format : {"BINARYPROTO", "HDF5"}) {
    const ScriptedJob job(kValues);
    const auto train = [&](const char* prefix, const char* fields) {
      return job.Train(prefix, fmt::format("snapshot_format: {} {}", format, fields), 1,
                       "--resume");
    };
    train("whole", "");
    train("run", "max_iter: 5");
    for (int repeat = 0; repeat < 2; ++repeat) {
      const std::string log = train("run", "early_stop_patience: 2");
      EXPECT_THAT(log,
                  HasSubstr("Early stopping at iteration 6: value has not improved in 2 tests"));
      EXPECT_THAT(log, HasSubstr("Best value: 7 at iteration 4, in run_best"));
    }
    EXPECT_THAT(NumbersAfter(train("run", ""), "New best value: "), ElementsAre(9));
    const std::string file = format[0] == 'H' ? "_best.caffemodel.h5" : "_best.caffemodel";
    EXPECT_EQ(job.Weights("run" + file), job.Weights("whole" + file));
  }
}

TEST(BestScore, StartsAfreshWithAnotherCriterion) {
  const ScriptedJob job(kValues);
  job.Train("run", "max_iter: 2");
  const std::string log = job.Train("run", "max_iter: 4 best_mode: MIN", 1, "--resume");
  EXPECT_THAT(log, HasSubstr("starts afresh"));
  EXPECT_THAT(log, HasSubstr("Best value: 4 at iteration 2, in run_best"));
}

TEST(BestScore, OfAnEarlierCriterionMovesAsideOnce) {
  for (const int stop : {1, 2}) {  // At the best iteration, and after it.
    const ScriptedJob job(kValues);
    job.Train("run", fmt::format("max_iter: {}", stop));
    const std::string first = job.Read("run_best.caffemodel");
    const std::string log = job.Train("run", "best_mode: MIN", 1, "--resume");
    EXPECT_EQ(CountOf(log, "Moved the earlier best weights"), 1) << stop;
    EXPECT_EQ(job.Read("earlier-1/run_best.caffemodel"), first) << stop;
    EXPECT_EQ(job.Read("run_best.caffemodel"), job.Read("run_iter_8.caffemodel")) << stop;
  }
}

TEST(BestScore, PassesToABranchOnlyWithItsWeights) {
  const struct {
    const char* why;
    const char* prefix;
    int from;
    const char* best;
  } kCases[] = {
      {"the best weights are still there", "run", 8, "9 at iteration 7, in run_best"},
      {"later ones have replaced them", "run", 5, "7 at iteration 5, in run_best"},
      {"they are under another prefix", "other", 8, "4 at iteration 9, in other_best"},
  };
  for (const auto& [why, prefix, from, best] : kCases) {
    const ScriptedJob job(kValues);
    job.Train("run", "snapshot: 1");
    const std::string log = job.Train(prefix, fmt::format("max_iter: {}", from + 1), 1,
                                      fmt::format("--snapshot=run_iter_{}.solverstate", from));
    EXPECT_THAT(log, HasSubstr(fmt::format("Best value: {}", best))) << why;
  }
}

TEST(BestScore, OfAnotherRunMovesAside) {
  const ScriptedJob job(kValues);
  job.Train("run", "max_iter: 1");
  const std::string first = job.Read("run_best.caffemodel");
  const std::string flags = "--weights=run_best.caffemodel";
  job.Train("run", "max_iter: 3 test_initialization: false", 1, flags);
  EXPECT_EQ(job.Read("earlier-1/run_best.caffemodel"), first);
  EXPECT_NE(job.Read("run_best.caffemodel"), first);
  EXPECT_THAT(job.Train("run", "max_iter: 4", 1, flags + " --resume"), HasSubstr("Resuming from"));
}

TEST(BestScore, IsRefusedUnlessATestGivesIt) {
  const struct {
    const char* fields;
    const char* message;
  } kCases[] = {{R"(best_output: "acuracy")", R"(did you mean "accuracy")"},
                {R"(best_output: "score")", "use one of accuracy, loss"},
                {R"(best_output: "loss" best_test_net: 1)", "the solver has 1 test net"},
                {R"(best_output: "loss" test_iter: 0)", "whose test_iter is 0"}};
  const TinyJob job;
  for (const auto& [fields, message] : kCases) {
    for (const char* verb : {"train", "check"}) {
      const auto [status, log] =
          job.Caffe(fmt::format("{} --solver=solver.prototxt --set='{}'", verb, fields));
      EXPECT_EQ(status, 1) << fields;
      EXPECT_THAT(log, HasSubstr(message)) << verb;
    }
  }
}

}  // namespace
}  // namespace doppio::test
