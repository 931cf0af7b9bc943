// What leaves a net by other ways than its scores: HDF5Output's files, and lists.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/hdf5_dataset.h"
#include "support/net_text.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

void AddLayers(const TinyJob& job, const std::string& layers) {
  job.Write("net.prototxt", job.Read("net.prototxt") + layers);
}

std::string Output(const char* file, const char* rule = "") {
  return Layer("HDF5Output", "score label", "",
               fmt::format("hdf5_output_param {{ file_name: '{}' }} {}", file, rule));
}

// The labels of those batches of TinyJob's test store.
std::vector<float> TestLabels(const std::vector<int>& batches) {
  const std::vector<StoreRecord> records = RandomRecords(17, {3, 8, 8}, TinyJob::kClasses, 2);
  std::vector<float> labels;
  for (const int batch : batches) {
    for (int i = 0; i < 3; ++i) labels.push_back(records[(3 * batch + i) % 17].label);
  }
  return labels;
}

TEST(Hdf5Output, KeepsEveryBatchOfEveryRank) {
  const TinyJob job;
  AddLayers(job, Output("out/train.h5", "include { phase: TRAIN }") +
                     Output("test%#.h5", "include { phase: TEST }"));
  EXPECT_EQ(job.Caffe("time --model=net.prototxt --iterations=1").status, 0);
  EXPECT_FALSE(job.Has("out"));

  job.Train("run");  // Six steps and the closing pass; three tests.
  EXPECT_EQ(ReadHdf5Dataset(job.Path("out/train.h5"), "data").shape, (Shape{7 * 4, 4}));
  EXPECT_EQ(ReadHdf5Dataset(job.Path("test0.h5"), "label").shape, (Shape{3 * 5 * 3}));

  const ProcessResult test = job.Caffe(
      "test --model=net.prototxt --weights=run_iter_6.caffemodel --iterations=7", {.ranks = 2});
  ASSERT_EQ(test.status, 0) << test.output;
  EXPECT_EQ(ReadHdf5Dataset(job.Path("test0.h5"), "label").data, TestLabels({0, 2, 4, 6}));
  EXPECT_EQ(ReadHdf5Dataset(job.Path("test1.h5"), "label").data, TestLabels({1, 3, 5}));
}

TEST(Hdf5Output, IsRefusedBeforeAnyWork) {
  constexpr const char* kTrain = "include { phase: TRAIN }";
  const struct {
    std::string layer;
    const char* message;
    int ranks = 1;
  } kCases[] = {
      {Output(""), "file_name is missing"},
      {Output("out.h5"), "of the TRAIN net writes \"out.h5\" too"},
      {Output("train_lmdb", kTrain), "it is a folder"},
      {Output("out.h5", kTrain), "all 2 ranks would write \"out.h5\"", 2},
      {Layer("HDF5Output", "loss label", "", "hdf5_output_param { file_name: 'out.h5' }"),
       "first axis must count the samples"},
      {Output("out.h5", kTrain), "a quarter of the memory"},
  };
  for (const auto& [layer, message, ranks] : kCases) {
    const TinyJob job;
    AddLayers(job, layer);
    // At this rate, a job that is not refused soon ends too.
    const auto [status, log] = job.Caffe(
        "train --solver=solver.prototxt --set='max_iter: 2000000000 iter_size: 99 base_lr: 1e30'",
        {ranks});
    EXPECT_EQ(status, 1);
    EXPECT_THAT(log, HasSubstr(message));
    EXPECT_FALSE(job.Has("out.h5"));
  }
}

TEST(Lists, AreLoggedAsTheirNumberOfRows) {
  const TinyJob job;
  AddLayers(job,
            Layer("Parameter", "", "scores",
                  "parameter_param { shape { dim: [1, 3] } } blobs { data: [1, 0, 1] }") +
                Layer("DummyData", "", "offsets boxes",
                      "dummy_data_param { shape { dim: [1, 12] } shape { dim: [1, 2, 12] } }") +
                Layer("DetectionOutput", "offsets scores boxes", "found",
                      "detection_output_param { num_classes: 1 background_label_id: -1 "
                      "confidence_threshold: 0.5 }"));
  // Two displayed steps, and the test before them.
  EXPECT_THAT(NumbersAfter(job.Train("run", "max_iter: 2 weight_decay: 0"), ": found_rows = "),
              ElementsAre(2, 2, 2));
}

}  // namespace
}  // namespace doppio::test
