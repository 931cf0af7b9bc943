// ema_decay.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

TEST(WeightAverage, FollowsItsFormulaAndLeavesTrainingAlone) {
  const TinyJob job;
  const std::string plain = job.Train("plain", "snapshot: 1");
  for (const bool warms_up : {false, true}) {
    const std::string log =
        job.Train("run", fmt::format("ema_decay: 0.3 ema_warmup: {}", warms_up));
    std::vector<float> average = job.Weights("plain_iter_1.caffemodel");
    for (int t = 1; t < 6; ++t) {
      const double decay = warms_up ? std::min(0.3, (1.0 + t) / (10 + t)) : 0.3;
      std::ranges::transform(
          average, job.Weights(fmt::format("plain_iter_{}.caffemodel", t + 1)), average.begin(),
          [&](double old, double weight) { return decay * old + (1 - decay) * weight; });
    }
    EXPECT_THAT(job.Weights("run_iter_6.caffemodel"), Pointwise(FloatNear(2e-6F), average));
    EXPECT_EQ(NumbersAfter(log, ", loss = "), NumbersAfter(plain, ", loss = "));
  }
}

TEST(WeightAverage, IsWhatTestsScore) {
  const TinyJob job;
  job.Edit("solver.prototxt", "test_iter: 5", R"(best_output: "loss")");
  job.Edit("net.prototxt", "mirror: true }\n  data_param { source: \"test",
           "}\n  data_param { source: \"test");
  const std::string log =
      job.Train("run", "ema_decay: 0.9 ema_warmup: false test_initialization: false", 2);
  const std::string alone =
      job.Caffe("test --model=net.prototxt --iterations=all --weights=run_best.caffemodel").output;
  EXPECT_NEAR(NumbersAfter(log, "Best loss: ").at(0), NumbersAfter(alone, "] loss = ").at(0), 2e-5);
}

TEST(WeightAverage, ResumesExactlyOnOtherRanks) {
  const TinyJob job;
  const std::string flags = "--global_batch=12 --reproducible --resume";
  for (const std::string format : {"BINARYPROTO", "HDF5"}) {
    const std::string fields = R"(type: "Adam" ema_decay: 0.9 snapshot_format: )" + format;
    job.Train("whole" + format, fields, 1, flags);
    job.Train("run" + format, fields + " max_iter: 0", 1, flags);
    job.Train("run" + format, fields + " max_iter: 4", 1, flags);
    job.Train("run" + format, fields, 2, flags);
    const std::string file =
        format + (format == "HDF5" ? "_iter_6.caffemodel.h5" : "_iter_6.caffemodel");
    EXPECT_EQ(job.Weights("run" + file), job.Weights("whole" + file));
  }
}

TEST(WeightAverage, CanEndOrBeginWhenARunResumes) {
  const TinyJob job;
  job.Train("plain", "snapshot: 1");
  job.Train("ends", "ema_decay: 0.9 max_iter: 3");
  job.Train("ends", "", 1, "--resume");
  const std::vector<float> last = job.Weights("plain_iter_6.caffemodel");
  EXPECT_EQ(job.Weights("ends_iter_6.caffemodel"), last);

  job.Train("begins", "ema_decay: 0.5 ema_warmup: false", 1, "--snapshot=plain_iter_5.solverstate");
  std::vector<float> mean = job.Weights("plain_iter_5.caffemodel");
  std::ranges::transform(mean, last, mean.begin(), [](float a, float b) { return (a + b) / 2; });
  EXPECT_THAT(job.Weights("begins_iter_6.caffemodel"), Pointwise(FloatNear(1e-6F), mean));
}

TEST(WeightAverage, IsSavedRightlyWhenATestFails) {
  const TinyJob job;
  job.Edit("solver.prototxt", "test_iter: 5", "test_iter: 2 ema_decay: 0.9");
  job.Train("whole");
  // The checks before training do not read this record, and the second test does.
  std::vector<StoreRecord> records = RandomRecords(5000, {3, 8, 8}, TinyJob::kClasses, /*seed=*/2);
  records[700].label = TinyJob::kClasses;
  WriteStore(job.Path("bad_lmdb"), {3, 8, 8}, records);
  job.Edit("net.prototxt", "test_lmdb", "bad_lmdb");
  const auto [status, log] =
      job.Caffe(R"(train --solver=solver.prototxt --set='snapshot_prefix: "run" test_iter: 200')");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(log, HasSubstr("Saving iteration 3"));
  job.Edit("net.prototxt", "bad_lmdb", "test_lmdb");
  job.Train("run", "", 1, "--resume");
  EXPECT_EQ(job.Weights("run_iter_6.caffemodel"), job.Weights("whole_iter_6.caffemodel"));
}

}  // namespace
}  // namespace doppio::test
