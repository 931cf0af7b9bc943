// Running a net through the public headers.

#include "doppio/net.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "api/api_support.h"
#include "support/hdf5_dataset.h"
#include "support/net_text.h"
#include "support/temp_dir.h"

namespace doppio::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using Floats = std::vector<float>;

// The session ends before the net does.
api::Net Load(const std::string& text, const api::NetOptions& options = {}) {
  const TempDir dir;
  return {api::Session(TestSession()), dir.Write("net.prototxt", text), options};
}

const std::string kMemory =
    Layer("MemoryData", "", "data label",
          "memory_data_param { batch_size: 2 channels: 2 height: 1 width: 1 }");

// The channels a and b become a + b and a - b; then ReLU in place, and the mean of each channel.
const std::string kFilters = Input("image", {1, 2, 1, 2}) +
                             Conv("image", "conv", "num_output: 2 kernel_size: 1 bias_term: false",
                                  "blobs { data: [1, 1, 1, -1] }") +
                             Relu("conv") + Pool("conv", "mean", "pool: AVE global_pooling: true");

TEST(ApiNet, ReadsAnyBlobAtAnyInputShape) {
  api::Net net = Load(kFilters);
  EXPECT_THAT(net.layer_names(), ElementsAre("image", "conv", "conv/ReLU", "mean"));
  EXPECT_THAT(net.blob_names(), ElementsAre("image", "conv", "mean"));
  EXPECT_THAT(net.input_names(), ElementsAre("image"));
  EXPECT_THAT(net.Parameters("conv")[0].shape, ElementsAre(2, 2, 1, 1));
  EXPECT_THAT(net.Parameters("conv")[0].values, ElementsAre(1, 1, 1, -1));
  EXPECT_THAT(net.Parameters("mean"), IsEmpty());
  EXPECT_THAT(net.Forward().at("mean").values, ElementsAre(0, 0));

  for (int round = 0; round < 2; ++round) {
    net.SetInput("image", Floats{5, 1, 2, 4}, {1, 2, 1, 2});
    EXPECT_THAT(net.Forward(), ElementsAre(Key("mean")));
    const auto blobs = net.Forward({"conv", "image", "mean", "conv"});
    EXPECT_THAT(blobs.at("image").values, ElementsAre(5, 1, 2, 4));
    EXPECT_THAT(blobs.at("conv").values, ElementsAre(7, 5, 3, 0));
    EXPECT_THAT(blobs.at("mean").values, ElementsAre(6, 1.5));

    net.SetInput("image", Floats(6), {3, 2, 1, 1});
    net.SetInput("image", Floats{1, 2, 4, 3, 0, 0});
    const api::Blob mean = net.Forward().at("mean");
    EXPECT_THAT(mean.shape, ElementsAre(3, 2, 1, 1));
    EXPECT_THAT(mean.values, ElementsAre(3, 0, 7, 1, 0, 0));
  }
}

TEST(ApiNet, GoesOnAfterBadArguments) {
  api::Net net = Load(kFilters);
  const Floats four = {5, 1, 2, 4};
  net.SetInput("image", four);
  EXPECT_THAT(ApiErrorOf([&] { net.SetInput("imaeg", four); }), HasSubstr("mean \"image\"?"));
  EXPECT_THAT(ApiErrorOf([&] { net.SetInput("image", Floats(3)); }), HasSubstr("given 3 values"));
  EXPECT_THAT(ApiErrorOf([&] { net.SetInput("image", four, {-2, -2}); }), HasSubstr("at least 1"));
  EXPECT_THAT(ApiErrorOf([&] { net.Forward({"cnov"}); }), HasSubstr("no blob \"cnov\""));
  EXPECT_THAT(ApiErrorOf([&] { net.Parameters("fc"); }), HasSubstr("no layer \"fc\""));
  EXPECT_THAT(ApiErrorOf([&] { net.SetBatchSize("image", 2); }), HasSubstr("no MemoryData layer"));
  EXPECT_THAT(net.Forward().at("mean").values, ElementsAre(6, 1.5));

  net.SetInput("image", four, {1, 4, 1, 1});
  EXPECT_THAT(ApiErrorOf([&] { net.Forward(); }), HasSubstr("layer \"conv\""));
  net.SetInput("image", four, {1, 2, 2, 1});
  EXPECT_THAT(net.Forward().at("mean").values, ElementsAre(6, 1.5));
  EXPECT_THAT(ApiErrorOf([] { Load(kFilters, {.weights = {"absent"}}); }), HasSubstr("absent"));
}

TEST(ApiNet, TakesPhaseStagesAndLevel) {
  const std::string text =
      Input("x", {2, 1}) + Layer("BatchNorm", "x", "y", "include { stage: 'a' min_level: 2 }");
  EXPECT_THAT(Load(text, {.stages = {"a"}}).layer_names(), ElementsAre("x"));
  api::Net net = Load(text, {.phase = api::Phase::kTrain, .stages = {"a"}, .level = 2});
  net.SetInput("x", Floats{1, 5});
  net.Forward();
  EXPECT_THAT(net.Parameters("y")[0].values, ElementsAre(3));  // The sum of the batches' means.
}

TEST(ApiNet, ConsumesMemoryBatchByBatch) {
  api::Net net = Load(kMemory);
  const auto labels = [&] { return net.Forward().at("label").values; };
  EXPECT_THAT(ApiErrorOf(labels), HasSubstr("given no records"));
  Floats records = {0, 10, 1, 11, 2, 12};
  const Floats three = {0, 1, 2};
  EXPECT_THAT(ApiErrorOf([&] { net.SetMemoryData("data", three, three); }),
              HasSubstr("3 values and 3 labels, but a record is 2x1x1"));
  net.SetMemoryData("data", records, three);
  EXPECT_THAT(labels(), ElementsAre(0, 1));
  records[0] = 7;  // They were not copied.
  EXPECT_THAT(net.Forward().at("data").values, ElementsAre(2, 12, 7, 10));
  net.SetBatchSize("data", 7);
  EXPECT_THAT(labels(), ElementsAre(1, 2, 0, 1, 2, 0, 1));
  net.SetBatchSize("data", 1);
  net.SetMemoryData("data", records, three);
  EXPECT_THAT(labels(), ElementsAre(0));
  EXPECT_THAT(labels(), ElementsAre(1));
  EXPECT_THAT(ApiErrorOf([&] { net.SetBatchSize("data", 0); }), HasSubstr("batch size of 0"));
}

TEST(ApiNet, WritesHdf5OutputWhenFlushedAndWhenDestroyed) {
  const TempDir dir;
  const std::string file = dir.Path("out.h5");
  const Floats records = {0, 10, 1, 11, 2, 12};
  const Floats labels = {0, 1, 2};
  {
    api::Net net = Load(kMemory + Layer("HDF5Output", "data label", "",
                                        "hdf5_output_param { file_name: '" + file + "' }"));
    net.SetMemoryData("data", records, labels);
    net.Forward();
    EXPECT_FALSE(dir.Has("out.h5"));
    net.FlushHdf5Output();
    EXPECT_THAT(ReadHdf5Dataset(file, "label").data, ElementsAre(0, 1));
    net.SetBatchSize("data", 1);
    net.Forward();
  }
  EXPECT_EQ(ReadHdf5Dataset(file, "data").shape, (Shape{3, 2, 1, 1}));
  EXPECT_EQ(ReadHdf5Dataset(file, "data").data, records);
}

TEST(ApiNet, GivesOnlyTheDetectionsThatThereAre) {
  api::Net net =
      Load(Input("offsets", {1, 8}) + Input("scores", {1, 4}) + Input("boxes", {1, 2, 8}) +
           Layer("DetectionOutput", "offsets scores boxes", "found",
                 "detection_output_param { num_classes: 2 confidence_threshold: 0.5 }"));
  net.SetInput("boxes", Floats{0, 0, 1, 1, 2, 2, 3, 4, 1, 1, 1, 1, 1, 1, 1, 1});
  net.SetInput("scores", Floats{1, 0, 0, 1});
  const api::Blob found = net.Forward().at("found");
  EXPECT_THAT(found.shape, ElementsAre(1, 1, 1, 7));
  EXPECT_THAT(found.values, ElementsAre(0, 1, 1, 2, 2, 3, 4));
}

}  // namespace
}  // namespace doppio::test
