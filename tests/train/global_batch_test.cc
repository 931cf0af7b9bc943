// --global_batch and --reproducible: one experiment on any number of ranks.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <regex>

#include "format/io/seal.h"
#include "format/weights/solver_state.h"
#include "snapshot.pb.h"
#include "support/tiny_job.h"
#include "train/close_to.h"

namespace doppio::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Six shards, so that the tree is not a full one.
const std::string kReproducible = "--global_batch=24 --reproducible ";
constexpr const char* kClipping = "clip_gradients: 1 ";

// But for the one that a run on several simulated GPUs always has.
std::vector<std::string> WarningsIn(const std::string& log) {
  std::vector<std::string> warnings = Messages(log, 'W');
  std::erase_if(warnings, [](const std::string& line) { return line.starts_with("--gpu"); });
  return warnings;
}

// The losses, scores and norms of a log, without its speeds.
std::vector<std::string> ResultsIn(const std::string& log) {
  const std::regex result("(loss = |net output|Gradient clipping).*");
  std::vector<std::string> results;
  std::smatch match;
  for (const std::string& line : Messages(log, 'I')) {
    if (std::regex_search(line, match, result)) results.push_back(match.str());
  }
  return results;
}

TEST(GlobalBatch, TrainsAsOneProcessWithIterSize) {
  const struct {
    const char* why;
    int ranks;
    const char* fields;
    const char* flags;
    const char* warning;
  } kCases[] = {
      {"an even deal", 1, "clip_gradients: 1", "", nullptr},
      {"an uneven one", 2, "clip_gradients: 1", "", "wait 25% of the time; a step of 4 shards"},
      {"a rank without a shard", 4, "clip_gradients: 1", "", "25% of the time; 3 ranks would"},
      {"iter_size still scales the norm", 3, "iter_size: 2 clip_gradients: 2", "",
       "iter_size has no effect on the batch"},
      {"the tree", 3, "clip_gradients: 1", "--reproducible", nullptr},
  };
  const TinyJob job;
  const std::string one = job.Train("one", "iter_size: 3 clip_gradients: 3");
  ASSERT_THAT(one, HasSubstr("Gradient clipping"));
  for (const auto& [why, ranks, fields, flags, warning] : kCases) {
    SCOPED_TRACE(why);
    const std::string log =
        job.Train("many", fields, ranks, fmt::format("--global_batch=12 {}", flags));
    EXPECT_THAT(job.Weights("many_iter_6.caffemodel"),
                CloseTo(job.Weights("one_iter_6.caffemodel")));
    EXPECT_THAT(log,
                HasSubstr(fmt::format("Effective batch: 3 shards x 4 = 12, on {} rank", ranks)));
    EXPECT_EQ(CountOf(log, "Gradient clipping"), CountOf(one, "Gradient clipping"));
    // The displayed outputs too are means over all shards.
    EXPECT_THAT(NumbersAfter(log, "Train net output #0: loss = "),
                CloseTo(NumbersAfter(one, "iters), loss = ")));
    if (warning != nullptr) {
      EXPECT_THAT(WarningsIn(log), Contains(HasSubstr(warning)));
    } else {
      EXPECT_THAT(WarningsIn(log), IsEmpty());
    }
  }
}

TEST(Reproducible, GivesTheSameBitsOnAnyNumberOfRanks) {
  const struct {
    const char* why;
    int ranks;
    const char* flags;
  } kCases[] = {
      {"runs that are not nodes of the tree", 2, ""},
      {"tiny buckets", 3, "--bucket_bytes=100"},
      {"an uneven deal", 4, ""},
      {"ranks without a shard", 8, ""},
  };
  const TinyJob job;
  // So that a test pass has sums to add too, and moves them.
  job.Edit("net.prototxt", "moving_average_fraction",
           "use_global_stats: false moving_average_fraction");
  const auto files = [&] {
    // A state's seal and its label depend on the run's random id.
    const std::string state = job.Read("run_iter_6.solverstate");
    const size_t label = PeekStateLabel(job.Path("run_iter_6.solverstate")).label_bytes();
    return job.Read("run_iter_6.caffemodel") +
           state.substr(kSealBytes, state.size() - kSealBytes - label);
  };
  const std::string one = job.Train("run", kClipping, 1, kReproducible);
  const std::string expected = files();
  ASSERT_THAT(one, HasSubstr("Gradient clipping"));
  for (const auto& [why, ranks, flags] : kCases) {
    SCOPED_TRACE(why);
    EXPECT_EQ(ResultsIn(job.Train("run", kClipping, ranks, kReproducible + flags)), ResultsIn(one));
    EXPECT_TRUE(files() == expected);
  }
  job.Train("run", kClipping, 2, "--global_batch=24");
  const std::vector<float> in_another_order = job.Weights("run_iter_6.caffemodel");
  job.Train("run", kClipping, 1, kReproducible);
  EXPECT_NE(job.Weights("run_iter_6.caffemodel"), in_another_order);
}

TEST(Reproducible, ResumesOnAnotherNumberOfRanks) {
  const TinyJob job;
  job.Train("whole", "snapshot: 3", 2, kReproducible);
  const std::string log =
      job.Train("rest", "", 3, kReproducible + "--snapshot=whole_iter_3.solverstate");
  EXPECT_EQ(job.Weights("rest_iter_6.caffemodel"), job.Weights("whole_iter_6.caffemodel"));
  EXPECT_THAT(WarningsIn(log), IsEmpty());
}

TEST(GlobalBatch, WarnsOfAResumedJobThatIsAnotherExperiment) {
  const TinyJob job;
  job.Train("run", "max_iter: 1", 1, kReproducible);
  const auto warnings = [&](const std::string& flags) {
    return WarningsIn(
        job.Train("rest", "max_iter: 2", 1, flags + " --snapshot=run_iter_1.solverstate"));
  };
  EXPECT_THAT(warnings("--global_batch=8 --reproducible"),
              ElementsAre(HasSubstr("had 24 records, and this job's have 8")));
  EXPECT_THAT(warnings("--global_batch=24"), ElementsAre(HasSubstr("trained with --reproducible")));
  if (std::getenv("DOPPIO_SIM_GPUS") == nullptr) {
    EXPECT_THAT(warnings(kReproducible + "--threads=2"), IsEmpty());
    EXPECT_THAT(warnings(kReproducible + "--optimize=false"),
                Contains(HasSubstr("plain kernels, so the bits will differ")));
  }
  job.Edit("net.prototxt", "batch_size: 4", "batch_size: 2");
  EXPECT_THAT(warnings("--global_batch=12 --reproducible"),
              ElementsAre(HasSubstr("another batch_size than 2")));
}

TEST(GlobalBatch, RefusesByName) {
  const struct {
    std::string flags;
    const char* message;
    const char* from = "";  // Text of the net, and what replaces it.
    const char* to = "";
  } kCases[] = {
      {"--global_batch=0", "--global_batch: error: it is 0"},
      {"--global_batch=10",
       "not a multiple of batch_size 4 in net.prototxt\n  fix: make it 8 or 12"},
      {"--reproducible", "it needs --global_batch"},
      {kReproducible + "--compress=bf16", "--compress: error: it cannot go with --reproducible"},
      {kReproducible + "--reduce=ring", "--reduce: error: it cannot go with --reproducible"},
      {kReproducible, R"(the %# in source "train_%#")", "train_lmdb", "train_%#"},
      {kReproducible, R"(the %* in source "test_%*")", "test_lmdb", "test_%*"},
      {kReproducible, R"("drop" (LSTM): --reproducible cannot go with recurrent state)", "Dropout",
       "LSTM"},
  };
  const TinyJob job;
  const std::string net = job.Read("net.prototxt");
  for (const auto& [flags, message, from, to] : kCases) {
    job.Write("net.prototxt", net);
    job.Edit("net.prototxt", from, to);
    for (const std::string verb : {"train", "check"}) {
      // Only train takes the flags for reducers.
      if (verb == "check" && flags.find("--", kReproducible.size()) != std::string::npos) continue;
      const ProcessResult result =
          job.Caffe(fmt::format("{} --solver=solver.prototxt {}", verb, flags));
      EXPECT_EQ(result.status, 1) << verb << " " << flags;
      EXPECT_THAT(result.output, HasSubstr(message)) << verb;
    }
  }
}

TEST(GlobalBatch, TakesTheBatchOfDummyDataButNotOfInputs) {
  const TinyJob job;
  job.Write("net.prototxt", R"(
    layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: [5, 2] } } }
    layer { name: "shift" type: "Bias" bottom: "x" top: "y" loss_weight: 1 })");
  EXPECT_THAT(job.Train("run", "", 1, "--global_batch=10"), HasSubstr("2 shards x 5 = 10"));
  job.Edit("net.prototxt", R"("DummyData" top: "x" dummy_data)", R"("Input" top: "x" input)");
  const ProcessResult result = job.Caffe("train --solver=solver.prototxt --global_batch=10");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, HasSubstr("--global_batch: error: the train net has no data layer"));
}

// Trains on two ranks. The value of the last flag ends in 1 on the first, and in 2 on the second.
ProcessResult TrainUnlikeRanks(const TinyJob& job, const std::string& flags) {
  return RunShell(job.path(),
                  fmt::format("{}sh -c '{} train $DOPPIO_TEST_FLAGS --solver=solver.prototxt "
                              "{}{}$((OMPI_COMM_WORLD_RANK + 1))'",
                              Mpirun(2), Tool("caffe"), kReproducible, flags));
}

TEST(Reproducible, RefusesRanksWithOtherBatches) {
  const ProcessResult result = TrainUnlikeRanks(TinyJob(), "--global_batch=4");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, HasSubstr("--global_batch is 42 on rank 1"));
}

TEST(Reproducible, GivesTheSameBitsOnRanksWithOtherThreads) {
  const TinyJob job;
  job.Train("alone", "max_iter: 3", 1, kReproducible + "--threads=3");
  const ProcessResult result =
      TrainUnlikeRanks(job, R"(--set="max_iter: 3 snapshot_prefix: \"unlike\"" --threads=)");
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(job.Weights("unlike_iter_3.caffemodel"), job.Weights("alone_iter_3.caffemodel"));
}

}  // namespace
}  // namespace doppio::test
