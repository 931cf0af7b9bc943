// Training through the public headers.

#include "doppio/solver.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "api/api_support.h"
#include "base/text.h"
#include "device/cpu/simd/dispatch.h"
#include "support/compare.h"
#include "support/net_text.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// TinyJob without its crops, mirrors and shuffling, and memory.prototxt: the same from memory.
class MemoryJob : public TinyJob {
 public:
  MemoryJob() {
    for (int i = 0; i < 2; ++i) Edit("net.prototxt", "crop_size: 6 mirror: true", "");
    Edit("net.prototxt", "shuffle: true", "");
    const std::string net = Read("net.prototxt");
    const auto layer = [](const char* phase, int batch) {
      return Layer("MemoryData", "", "data label",
                   fmt::format("include {{ phase: {} }} memory_data_param {{ batch_size: {} "
                               "channels: 3 height: 8 width: 8 }}",
                               phase, batch));
    };
    Write("memory.prototxt",
          layer("TRAIN", 4) + layer("TEST", 3) + net.substr(net.find("layer { name: \"conv\"")));
  }

  ProcessResult Drive(const std::string& fields, int ranks, const std::string& state = "") const {
    return RunShell(
        path(), fmt::format(R"({}{}/memory_driver 'net: "memory.prototxt" {}' {})",
                            ranks > 1 ? Mpirun(ranks) : "", DOPPIO_API_TEST_DIR, fields, state));
  }
};

TEST(ApiSolver, TrainsFromMemoryAsCaffeDoesFromAStore) {
  const MemoryJob job;
  for (const int ranks : {1, 2}) {
    const std::string expected = job.Train("store", "iter_size: 2", ranks);
    const auto [status, log] =
        job.Drive(R"(iter_size: 2 snapshot: 3 snapshot_prefix: "memory")", ranks);
    ASSERT_EQ(status, 0) << log;
    if (ranks > 1 && !TestSession().gpu.empty()) {
      EXPECT_THAT(Messages(log, 'W'), testing::ElementsAre(HasSubstr("ask for GPU 0")));
    } else {
      EXPECT_THAT(Messages(log, 'W'), IsEmpty());
    }
    for (const char* lead : {"loss = ", "accuracy = "}) {
      EXPECT_LT(RelativeError(NumbersAfter(log, lead), NumbersAfter(expected, lead)), 1e-4) << log;
    }
    const std::vector<float> weights = job.Weights("memory_iter_6.caffemodel");
    EXPECT_LT(RelativeError(weights, job.Weights("store_iter_6.caffemodel")), 1e-5) << ranks;
  }
  // What two ranks left, one goes on with, at the record where they stopped.
  const ProcessResult resumed =
      job.Drive(R"(iter_size: 4 snapshot_prefix: "resumed")", 1, "memory_iter_3.solverstate");
  ASSERT_EQ(resumed.status, 0) << resumed.output;
  EXPECT_LT(RelativeError(job.Weights("resumed_iter_6.caffemodel"),
                          job.Weights("store_iter_6.caffemodel")),
            1e-5);
}

TEST(ApiSolver, GivesTheBitsOfAReproducibleJob) {
  const TinyJob job;
  for (const char* store : {"train_lmdb", "test_lmdb"})
    job.Edit("net.prototxt", store, job.Path(store));
  job.Train("ranks", "", 2, "--global_batch=20 --reproducible");
  const api::Session session(TestSession());
  const std::string path = job.Path("solver.prototxt");
  api::SolverOptions options{.overrides = fmt::format("net: '{}'", job.Path("net.prototxt")),
                             .reproducible = true};
  EXPECT_THAT(ApiErrorOf([&] { api::Solver(session, path, options); }),
              HasSubstr("it needs --global_batch"));
  options.global_batch = 20;
  api::Solver solver(session, path, options);
  solver.Solve();
  EXPECT_EQ(job.Weights("solver_iter_6.caffemodel"), job.Weights("ranks_iter_6.caffemodel"));
  EXPECT_GT(solver.train_net().Forward({"loss"}).at("loss").values[0], 0);
}

TEST(ApiSolver, LeavesTheSameBitsOnRanksWithOtherThreadsAndInstructionSets) {
  const TinyJob job;
  job.Edit("net.prototxt", "num_output: 5", "num_output: 150");  // Enough for threads to share.
  std::vector<std::string> ranks;
  const std::vector<const simd::Kernels*> sets = simd::SupportedKernels();
  ranks.reserve(3);
  for (size_t rank = 0; rank < 3; ++rank) {
    ranks.push_back(fmt::format(
        R"(env DOPPIO_ISA={} OMP_NUM_THREADS={} {}/replica_driver 'clip_gradients: 0.1' )"
        R"('type: "Adam"' 'type: "LAMB"' 'local_lr_auto: true')",
        sets[rank % sets.size()]->name, rank + 1, DOPPIO_API_TEST_DIR));
  }
  const auto [status, log] = RunShell(
      job.path(), fmt::format("{}{} : -n 1 {} : -n 1 {}", Mpirun(1), ranks[0], ranks[1], ranks[2]));
  ASSERT_EQ(status, 0) << log;
  const std::vector<std::string> runs = Split(job.Read("weights.0"), '\n');
  ASSERT_GE(runs.size(), 4);
  for (const char* file : {"weights.1", "weights.2"}) {
    const std::vector<std::string> others = Split(job.Read(file), '\n');
    for (size_t run = 0; run < 4; ++run) {
      EXPECT_GT(CountOf(runs[run], " "), 20000);
      EXPECT_TRUE(others.at(run) == runs[run]) << file << " differs in run " << run;
    }
  }
}

TEST(ApiSolver, ThrowsOnEveryRankWhenOneFails) {
  const auto [status, log] = MemoryJob().Drive(R"(weights: "absent.caffemodel")", 2);
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, AllOf(HasSubstr("absent.caffemodel"), HasSubstr("rank 0 of 2: "),
                         HasSubstr("rank 1 of 2: rank 0: ")));
}

TEST(MemoryData, IsRefusedWhereNothingFeedsIt) {
  const MemoryJob job;
  job.Train("run", "max_iter: 0");
  for (const char* command : {R"(train --solver=solver.prototxt --set='net: "memory.prototxt"')",
                              "test --model=memory.prototxt --weights=run_iter_0.caffemodel"}) {
    const auto [status, log] = job.Caffe(command);
    EXPECT_EQ(status, 1);
    EXPECT_THAT(log, HasSubstr("layer \"data\" (MemoryData): only a program can give it"));
  }
  EXPECT_EQ(job.Caffe("time --model=memory.prototxt --iterations=1").status, 0);
}

// y = w x with w = 0 at first, and the loss (y - target)^2 / 2.
std::string WriteLine(const TempDir& dir) {
  const std::string net = dir.Write(
      "net.prototxt", Input("x", {1, 1}) + Input("target", {1, 1}) +
                          Layer("InnerProduct", "x", "y",
                                "inner_product_param { num_output: 1 bias_term: false }") +
                          Layer("EuclideanLoss", "y target", "loss"));
  return dir.Write("solver.prototxt",
                   fmt::format("net: '{}' base_lr: 0.125 lr_policy: 'fixed' max_iter: 9 "
                               "test_iter: 1 test_interval: 5 snapshot_prefix: '{}'",
                               net, dir.Path("line")));
}

TEST(ApiSolver, StepsOnWhatItsInputsHold) {
  const TempDir dir;
  const api::Session session(TestSession());
  api::Solver solver(session, WriteLine(dir));
  api::Net& net = solver.train_net();
  net.SetInput("x", std::vector{2.0F});
  net.SetInput("target", std::vector{4.0F});
  solver.Step(2);  // w goes to 1, and then to 1.5.
  EXPECT_EQ(solver.iteration(), 2);
  EXPECT_FLOAT_EQ(solver.loss(), 2);
  EXPECT_THAT(net.Parameters("y")[0].values, ElementsAre(FloatEq(1.5)));

  ASSERT_EQ(solver.test_net_count(), 1);
  solver.test_net().SetInput("x", std::vector{10.0F});
  EXPECT_THAT(solver.test_net().Forward({"y"}).at("y").values, ElementsAre(FloatEq(15)));
  EXPECT_THAT(net.Forward({"y"}).at("y").values, ElementsAre(FloatEq(3)));

  solver.Snapshot();
  const api::Net saved(session, dir.Path("net.prototxt"),
                       {.weights = {dir.Path("line_iter_2.caffemodel")}});
  EXPECT_EQ(saved.Parameters("y")[0].values, net.Parameters("y")[0].values);

  EXPECT_EQ(api::Solver(session, dir.Path("solver.prototxt"), {.resume = true}).iteration(), 2);

  EXPECT_THAT(ApiErrorOf([&] { solver.test_net(1); }), HasSubstr("no test net #1"));
  EXPECT_THAT(ApiErrorOf([&] { solver.Step(-1); }), HasSubstr("-1 iterations"));

  net.SetInput("x", std::vector{1e30F});
  EXPECT_THAT(ApiErrorOf([&] { solver.Step(); }),
              testing::ContainsRegex("diverged at iteration 2.*EuclideanLoss.*forward pass"));
  EXPECT_THAT(net.Parameters("y")[0].values, ElementsAre(FloatEq(1.5)));
  EXPECT_THAT(ApiErrorOf([&] { solver.Step(); }), HasSubstr("an earlier run"));
}

TEST(LibraryManual, HasAnExampleThatLearns) {
  std::stringstream text;
  text << std::ifstream(DOPPIO_MANUAL).rdbuf();
  const std::string manual = text.str();
  const TempDir dir;
  for (const std::string name : {"net.prototxt", "solver.prototxt"}) {
    const size_t begin = manual.find("# " + name);
    ASSERT_NE(begin, std::string::npos) << name;
    dir.Write(name, manual.substr(begin, manual.find("```", begin) - begin));
  }
  const auto [status, log] =
      RunShell(dir.path(), "OMP_NUM_THREADS=1 " DOPPIO_API_TEST_DIR "/library_example");
  ASSERT_EQ(status, 0) << log;
  EXPECT_LT(RelativeError(NumbersAfter(log, "f(10) = "), Doubles{31}), 1e-3) << log;
}

}  // namespace
}  // namespace doppio::test
