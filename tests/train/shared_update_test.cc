// The ranks of a host each make a part of the update.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <limits>
#include <stdexcept>

#include "device/cpu/cpu_device.h"
#include "format/weights/solver_state.h"
#include "plan/update_plan.h"
#include "support/store_builder.h"
#include "train/endless_job.h"

namespace doppio::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

constexpr const char* kShares = "share the update";

bool RunsOnGpu() {
  const char* flags = std::getenv("DOPPIO_TEST_FLAGS");
  return flags != nullptr && std::string_view(flags).find("--gpu") != std::string_view::npos;
}

// Makes the net large enough to be shared. One blob then spans all ranks' parts, and the first and
// the last part each hold the sums of a BatchNorm.
void Widen(const TinyJob& job) {
  for (int layer = 0; layer < 3; ++layer) job.Edit("net.prototxt", "output: 7", "output: 521");
  job.Edit("net.prototxt", R"(layer { name: "fc3")",
           R"(layer { name: "late" type: "BatchNorm" bottom: "fc2" top: "fc2" }
              layer { name: "fc3")");
}

std::vector<float> WeightsAndHistory(const TinyJob& job, const std::string& snapshot) {
  std::vector<float> values = job.Weights(snapshot + ".caffemodel");
  for (const StoredBlob& blob : ReadSolverState(job.Path(snapshot + ".solverstate")).history) {
    values.insert(values.end(), blob.data.begin(), blob.data.end());
  }
  return values;
}

TEST(HostUpdate, GivesTheBitsOfOneRankAlsoWhenResumed) {
  const struct {
    const char* why;
    int ranks;
    const char* fields;
    const char* flags;
  } kCases[] = {
      {"the norm of all gradients", 8, "clip_gradients: 1", ""},
      {"the norms of each blob", 5, "local_lr_auto: true", ""},
      {"norms that read two depths of history", 4, R"(type: "LAMB")", "--threads=2"},
      {"whole matrices, and the average after them", 2,
       R"(type: "Muon" muon_param { steps: 1 } ema_decay: 0.9)", ""},
  };
  const TinyJob job;
  Widen(job);
  for (const auto& [why, ranks, own_fields, own_flags] : kCases) {
    SCOPED_TRACE(why);
    const std::string fields = fmt::format("test_iter: [] snapshot: 3 {}", own_fields);
    const std::string flags = fmt::format("--global_batch=20 --reproducible {}", own_flags);
    EXPECT_THAT(job.Train("one", fields, 1, flags), Not(HasSubstr(kShares)));
    const std::string log =
        job.Train("many", fields, ranks, flags + " --snapshot=one_iter_3.solverstate");
    EXPECT_EQ(log.find(kShares) == std::string::npos, RunsOnGpu()) << log;
    EXPECT_TRUE(WeightsAndHistory(job, "many_iter_6") == WeightsAndHistory(job, "one_iter_6"));
  }
}

// snapshot_diff leaves the whole update to each rank.
TEST(HostUpdate, ChangesNoBitAndLeavesEachRankItsRecurrentState) {
  const TinyJob job;
  Widen(job);
  for (int rank = 0; rank < 4; ++rank) {
    WriteRandomStore(job.Path(fmt::format("part{}", rank)), 19, {3, 8, 8}, TinyJob::kClasses, rank);
  }
  job.Edit("net.prototxt", "train_lmdb", "part%#");
  job.Edit("net.prototxt", R"(layer { name: "score" type: "InnerProduct" bottom: "fc3")", R"(
    layer { name: "steps" type: "Reshape" bottom: "fc3" top: "steps"
      reshape_param { shape { dim: [0, 1, -1] } } }
    layer { name: "go_on" type: "DummyData" top: "go_on"
      dummy_data_param { shape { dim: [4, 1] } data_filler { value: 1 } } }
    layer { name: "memory" type: "RNN" bottom: "steps" bottom: "go_on" top: "memory"
      recurrent_param { num_output: 9 weight_filler { type: "xavier" } } }
    layer { name: "score" type: "InnerProduct" bottom: "memory")");
  const std::string fields = R"(test_iter: [] type: "LAMB" base_lr: 0.001 )";
  EXPECT_THAT(job.Train("each", fields + "snapshot_diff: true", 4), Not(HasSubstr(kShares)));
  EXPECT_EQ(job.Train("shared", fields, 4).find(kShares) == std::string::npos, RunsOnGpu());
  EXPECT_TRUE(WeightsAndHistory(job, "shared_iter_6") == WeightsAndHistory(job, "each_iter_6"));
}

// Most of this job's time goes into the update.
TEST(HostUpdate, LeavesAWholeSnapshotWhenRanksAreKilled) {
  if (RunsOnGpu()) GTEST_SKIP() << "only the CPU saves in a step";
  // After this fault only the standby can save, once all ranks have ended.
  constexpr const char* kFreezeAndKillAll = R"sh(root=$(rank 0); frozen=$(rank 3)
      rest="$(rank 1) $(rank 2)"; kill -STOP $frozen; kill -TERM $root
      await 'If this rank is killed'; kill -KILL -- -$root $rest $frozen)sh";
  for (const char* fault : {"kill -KILL $(rank 2)", kFreezeAndKillAll}) {
    SCOPED_TRACE(fault);
    const EndlessJob job(4);
    Widen(job);
    job.Edit("solver.prototxt", "test_interval: 3", R"(test_interval: 1000000 type: "LAMB")");
    EXPECT_NE(job.Run(fmt::format("await 'Iteration 8 '; {}", fault)), 0);
    EXPECT_THAT(job.Read("log"), HasSubstr(kShares));
    job.Train("run", "max_iter: 0", 1, "--resume");  // It waits for the standby.
    ASSERT_THAT(States(job), SizeIs(1)) << job.Read("log");
    const int last = States(job)[0].iteration;
    job.Train("whole", fmt::format("max_iter: {} snapshot_diff: true", last), 4);
    EXPECT_TRUE(WeightsAndHistory(job, fmt::format("run_iter_{}", last)) ==
                WeightsAndHistory(job, fmt::format("whole_iter_{}", last)));
  }
}

// A host of one rank, whose collectives throw once `calls_left` have returned.
class FailingHost final : public HostRanks {
 public:
  explicit FailingHost(int& calls_left) : calls_left_(calls_left) {}

  int size() const override { return 1; }
  int index() const override { return 0; }
  std::shared_ptr<Buffer> Allocate(int64_t bytes) override {
    return std::make_shared<Buffer>(bytes);
  }
  void Barrier() override {
    if (calls_left_-- == 0) throw std::runtime_error("a rank is lost");
  }
  void AllGather(std::span<std::byte> /*all*/, std::span<const std::byte> /*own*/) override {
    Barrier();
  }

 private:
  int& calls_left_;
};

TEST(HostUpdate, LeavesNoTraceWhicheverCollectiveFails) {
  ParameterTable table;
  const Range weights = table[table.Add({.shape = {5000}})].range;
  const Range sums = table[table.Add({.shape = {3}, .lr_mult = 0})].range;
  const int64_t floats = table.floats();
  const std::unique_ptr<Device> device = MakeCpuDevice({});
  for (const Space space : {Space::kParameters, Space::kGradients, Space::kHistory}) {
    device->Allocate(space, floats);
    device->Write(space, 0, std::vector<float>(floats, 1));
  }
  int calls_left = std::numeric_limits<int>::max();
  ASSERT_TRUE(device->ShareUpdates(std::make_unique<FailingHost>(calls_left)));
  const UpdateRule rule{.momentum = 0.5F, .blob_rate = UpdateRule::BlobRate::kLars, .trust = 1};
  const Plan plan = CompileUpdate(
      {{Contribution::Kind::kGradient, weights}, {Contribution::Kind::kRunningSum, sums, 1}}, table,
      SolverSpec{rule, table.size()}, device->target());
  const std::unique_ptr<Program> program = device->Load(plan);
  const StepState state{.rate = 0.25F};

  for (int calls = 0; calls_left != 0; ++calls) {
    calls_left = calls;
    try {
      program->Prepare(state);
      EXPECT_GT(calls, 1);
    } catch (const std::runtime_error&) {
      EXPECT_EQ(calls_left, -1);
    }
    for (const Space space : {Space::kParameters, Space::kHistory}) {
      EXPECT_THAT(device->Read(space, {0, floats}), Each(1)) << "after " << calls << " calls";
    }
  }
  program->Run(state, {}, nullptr);
  EXPECT_THAT(device->Read(Space::kHistory, weights), Each(0.75F));
  EXPECT_THAT(device->Read(Space::kParameters, weights), Each(0.25F));
  EXPECT_THAT(device->Read(Space::kParameters, sums), Each(1.5F));  // Less their momentum.
}

}  // namespace
}  // namespace doppio::test
