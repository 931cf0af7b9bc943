// caffe test --iterations=all, --per_class and --confusion.

#include <gmock/gmock.h>

#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

const std::string kScore = "test --model=net.prototxt --weights=run_iter_6.caffemodel ";

TEST(OnePass, EqualsBatchesOfOneRecord) {
  const TinyJob job;
  job.Train("run");
  job.Edit("net.prototxt", "mirror: true }\n  data_param { source: \"test",
           "}\n  data_param { source: \"test");
  const std::string net = job.Read("net.prototxt");
  const auto means = [&](int batch_size, const std::string& iterations, int ranks, int batches) {
    job.Write("net.prototxt", net);
    job.Edit("net.prototxt", "batch_size: 3", "batch_size: " + std::to_string(batch_size));
    const std::string log =
        job.Caffe(kScore + "--iterations=" + iterations, {.ranks = ranks}).output;
    EXPECT_EQ(CountOf(log, ", loss = "), batches) << log;
    return std::vector{NumbersAfter(log, "Loss: ").at(0), NumbersAfter(log, "] accuracy = ").at(0)};
  };
  const std::vector<float> expected = means(1, "17", 1, 17);
  const struct {
    const char* why;
    int batch_size;
    int ranks;
    int batches;
  } kCases[] = {{"two records are left", 3, 1, 6},
                {"the ranks have unequal shares", 3, 2, 6},
                {"none is left", 17, 1, 1},
                {"fewer records than a batch, and fewer batches than ranks", 20, 2, 1}};
  for (const auto& [why, batch_size, ranks, batches] : kCases) {
    EXPECT_THAT(means(batch_size, "all", ranks, batches),
                ::testing::Pointwise(::testing::FloatNear(2e-5F), expected))
        << why;
  }
}

// Each record's three bytes are its scores.
class KnownScores : public TinyJob {
 public:
  KnownScores() {
    Train("run");
    WriteStore(Path("scores"), {3, 1, 1},
               {{{9, 0, 0}, 0},
                {{9, 0, 0}, 0},
                {{0, 9, 0}, 0},
                {{0, 9, 0}, 1},
                {{0, 0, 9}, 1},
                {{0, 0, 9}, 1},
                {{5, 5, 0}, 0}});
    Write("scores.classes.txt", "cat\n=dog\nfox, red\n");
    Write("net.prototxt", R"(
      layer { name: "in" type: "Data" top: "x" top: "label" data_param { source: "scores" batch_size: 2 } }
      layer { name: "accuracy" type: "Accuracy" bottom: "x" bottom: "label" top: "accuracy" })");
  }
};

TEST(Confusion, CountsEachRecordOnceOnAnyNumberOfRanks) {
  const KnownScores job;
  for (const int ranks : {1, 3}) {
    const std::string log =
        job.Caffe(kScore + "--iterations=all --per_class --confusion=out/matrix.csv",
                  {.ranks = ranks})
            .output;
    // A tie goes to the higher class, as in the Accuracy layer.
    EXPECT_EQ(job.Read("out/matrix.csv"),
              "label,cat,'=dog,\"fox, red\"\ncat,2,2,0\n'=dog,0,1,2\n\"fox, red\",0,0,0\n");
    EXPECT_THAT(log, HasSubstr("] accuracy = 0.428571"));
    for (const char* row : {"0  cat +4 +0.5000  =dog .2.\n", "1  =dog +3 +0.3333  fox, red .2.\n",
                            "2  fox, red +0 +-\n", "all samples +7 +0.4286\n",
                            "mean of classes +0.4167\n", "1  =dog +\\.  1  2\n"}) {
      EXPECT_THAT(log, ContainsRegex(row));
    }
    EXPECT_EQ(CountOf(log, "Batch "), 4) << "the scores and labels are no outputs";
  }
}

TEST(Confusion, LeavesOutTheIgnoredLabel) {
  const KnownScores job;
  job.Edit("net.prototxt", R"(top: "accuracy")",
           R"(top: "accuracy" accuracy_param { ignore_label: 0 })");
  EXPECT_THAT(job.Caffe(kScore + "--iterations=all --per_class").output,
              ContainsRegex("all samples +3 +0.3333"));
}

TEST(OnePass, IsRefusedWhereThereIsNone) {
  const struct {
    const char* layers;
    const char* flags;
    const char* message;
  } kCases[] = {
      {R"(layer { name: "b" type: "Data" top: "y" data_param { source: "test_lmdb" batch_size: 2 } })",
       "--iterations=all", R"(7 records in batches of 2, but layer "b" 17)"},
      {R"(layer { name: "r" type: "Reshape" bottom: "x" top: "y" reshape_param { shape { dim: 6 } } })",
       "--iterations=all", "in the last batch, of 1 records: layer \"r\""},
      {"", "--iterations=some", "\"some\" is not a value"},
      {"", "--classes=scores.classes.txt", "no effect with neither"},
      {"", "--confusion=net.prototxt", "would replace"}};
  for (const auto& [layers, flags, message] : kCases) {
    const KnownScores job;
    job.Write("net.prototxt", job.Read("net.prototxt") + layers);
    const auto [status, log] = job.Caffe(kScore + flags);
    EXPECT_EQ(status, 1) << flags;
    EXPECT_THAT(log, HasSubstr(message));
  }
}

}  // namespace
}  // namespace doppio::test
