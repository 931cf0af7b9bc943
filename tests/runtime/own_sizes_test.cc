// Commands on images that keep their own sizes, with batch_size 1.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/image_files.h"
#include "support/net_text.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kSizedImages = 5;

Image SizedImage(int index) { return RandomImage(4 + index % 3, 3 + 2 * index, 1, index); }

// Its net learns to copy an image with one weight.
class SizedJob : public TinyJob {
 public:
  SizedJob() {
    std::string list;
    for (int i = 0; i < kSizedImages; ++i) {
      Write(fmt::format("{}.png", i), ImageFile(SizedImage(i)));
      list += fmt::format("{}.png 0\n", i);
    }
    Write("list.txt", list);
    EXPECT_EQ(RunShell(path(), Tool("convert_imageset") + " --gray ./ list.txt db").status, 0);
    Write("solver.prototxt", "net: 'net.prototxt' base_lr: 0.02 lr_policy: 'fixed' max_iter: 4");
  }

  void WriteNet(const std::string& source, const std::string& more = "") const {
    const bool is_list = source.starts_with("image");
    Write("net.prototxt",
          Layer(is_list ? "ImageData" : "Data", "", "x",
                source + " transform_param { scale: 0.004 }") +
              Conv("x", "y",
                   "num_output: 1 kernel_size: 1 bias_term: false weight_filler { value: 0.5 }") +
              Layer("EuclideanLoss", "y x", "loss") + more);
  }
};

constexpr const char* kSizedStore = "data_param { source: 'db' batch_size: 1 }";

TEST(OwnSizes, TrainOnAnyNumberOfRanks) {
  const SizedJob job;
  for (const char* source :
       {kSizedStore, "image_data_param { source: 'list.txt' batch_size: 1 is_color: false }"}) {
    job.WriteNet(source);
    for (const int ranks : {1, 2}) {
      double weight = 0.5;
      for (int step = 0; step < 4; ++step) {
        double squares = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          for (const double pixel : SizedImage((step * ranks + rank) % kSizedImages).pixels) {
            squares += pixel * pixel * 0.004 * 0.004 / ranks;
          }
        }
        weight -= 0.02 * (weight - 1) * squares;
      }
      const std::string name = fmt::format("{}{}", source[0], ranks);
      job.Train(name, "", ranks);
      EXPECT_NEAR(job.Weights(name + "_iter_4.caffemodel")[0], weight, 1e-6) << name;
    }
  }
}

TEST(OwnSizes, ResumeToTheSameWeights) {
  const SizedJob job;
  job.WriteNet(kSizedStore);
  job.Train("whole", "snapshot: 2");
  job.Train("rest", "", 1, "--snapshot=whole_iter_2.solverstate");
  EXPECT_EQ(job.Weights("rest_iter_4.caffemodel"), job.Weights("whole_iter_4.caffemodel"));
}

TEST(OwnSizes, AreScoredTimedAndExtracted) {
  const SizedJob job;
  job.WriteNet(kSizedStore, Layer("AbsVal", "y", "map"));
  job.Train("run");
  const std::string log =
      job.Caffe("test --model=net.prototxt --weights=run_iter_4.caffemodel --iterations=3").output;
  EXPECT_THAT(NumbersAfter(log, ", map_size = "), ElementsAre(5 * 5, 6 * 7)) << log;
  EXPECT_THAT(job.Caffe("time --model=net.prototxt --iterations=3").output,
              HasSubstr("Benchmark ends"));
  const std::string extract = Tool("extract_features") + " run_iter_4.caffemodel net.prototxt y ";
  EXPECT_EQ(RunShell(job.path(), extract + "out all lmdb").status, 0);
  EXPECT_THAT(RunShell(job.path(), extract + "y.npy all npy").output,
              HasSubstr("were 1x4x3, but in batch 1 they are 1x5x5"));
  EXPECT_FALSE(job.Has("y.npy"));
}

TEST(OwnSizes, NameTheRecordThatALayerCannotTake) {
  const SizedJob job;
  job.WriteNet(kSizedStore, Dense("y", "score", 2));
  const ProcessResult result = job.Caffe("train --solver=solver.prototxt");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, AllOf(HasSubstr("00000001_1.png"),
                                   HasSubstr("is 1x5x5, but the first record is 1x4x3"),
                                   HasSubstr("layer \"score\"")));
}

TEST(OwnSizes, StillShowWhereTrainingDiverged) {
  const SizedJob job;
  job.WriteNet(kSizedStore);
  EXPECT_THAT(job.Caffe("train --solver=solver.prototxt --set='base_lr: 1e12 max_iter: 9'").output,
              HasSubstr("layer \"loss\" (EuclideanLoss) is the first"));
}

}  // namespace
}  // namespace doppio::test
