// What `caffe` does with sources that lack labels, or that differ in the order of their channels.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "data/stores/datum.h"
#include "data/stores/store_writer.h"
#include "support/image_files.h"
#include "support/tiny_job.h"

namespace doppio {
namespace {

using testing::HasSubstr;

class LabelsAndColors : public testing::Test {
 protected:
  void Expect(const std::string& command, int status, const std::string& part) const {
    const test::ProcessResult result =
        test::RunShell(job_.path(), "OMP_NUM_THREADS=1 " + test::Tool("") + command);
    EXPECT_EQ(result.status, status) << command << "\n" << result.output;
    EXPECT_THAT(result.output, HasSubstr(part)) << command;
  }

  void ReplaceStore(const std::string& name, const std::string& key,
                    std::optional<ChannelOrder> order) const {
    std::filesystem::remove_all(job_.Path(name));
    StoreWriter writer(job_.Path(name), Backend::kLmdb);
    writer.Append(key, SerializeDatum({3, 8, 8}, std::vector<uint8_t>(192, 7), 1, order));
    writer.Finish();
  }

  test::TinyJob job_;
};

TEST_F(LabelsAndColors, ImagesWithoutLabelsGiveFeaturesButTrainNoClassifier) {
  job_.Train("run");
  job_.Write("a.png", test::ImageFile(test::RandomImage(8, 8, 3, /*seed=*/1)));
  job_.Write("names", "a.png\na.png\na.png\n");
  Expect("convert_imageset ./ names unlabelled", 0, "The list has no labels");
  job_.Edit("net.prototxt", "test_lmdb", "unlabelled");
  const std::string weights = "run_iter_6.caffemodel";
  Expect(fmt::format("extract_features {} net.prototxt fc3 fc3.npy 1 npy", weights), 0, "fc3");
  for (const std::string& verb : std::vector<std::string>{
           "check --solver=solver.prototxt", "test --model=net.prototxt --weights=" + weights}) {
    Expect("caffe " + verb, 1, R"("unlabelled" has no labels, but the net computes with)");
  }

  job_.Write("net.prototxt", R"(
      layer { name: "in" type: "ImageData" top: "x" top: "label"
              image_data_param { source: "names" batch_size: 1 } }
      layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
              inner_product_param { num_output: 192 } }
      layer { name: "flat" type: "Flatten" bottom: "x" top: "flat" }
      layer { name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "flat" top: "loss" }
      layer { name: "last" type: "Silence" bottom: "label" })");
  job_.Train("autoencoder", "base_lr: 1e-9");
  job_.Edit("net.prototxt", R"("Silence")", R"("SoftmaxWithLoss" top: "guess" bottom: "y")");
  Expect("caffe train --solver=solver.prototxt", 1, R"("names" has no labels)");
}

TEST_F(LabelsAndColors, TheOrderIsNeverGuessed) {
  job_.Train("run");
  const std::string command =
      "caffe export --model=net.prototxt --weights=run_iter_6.caffemodel --output=";
  Expect(command + "a.onnx", 0, "the store's channels in their order");
  job_.Write("a.png", test::ImageFile(test::RandomImage(8, 8, 3, /*seed=*/1)));
  Expect("caffe predict --model=net.prototxt --weights=run_iter_6.caffemodel a.png", 1,
         "does not say whether red or blue");
  Expect(command + "b.onnx --channel_order=rgb", 0, "RGB values");
  ReplaceStore("test_lmdb", "00000000_by_caffe.png", std::nullopt);
  Expect(command + "c.onnx", 0, "BGR values");
  ReplaceStore("test_lmdb", "00000000_recorded.png", ChannelOrder::kRgb);
  Expect(command + "d.onnx", 0, "RGB values");
}

TEST_F(LabelsAndColors, ANetIsNotTestedOnSwappedChannels) {
  ReplaceStore("train_lmdb", "0", ChannelOrder::kRgb);
  job_.Train("unknown");
  ReplaceStore("test_lmdb", "0", ChannelOrder::kBgr);
  for (const char* verb : {"check", "train"}) {
    Expect(fmt::format("caffe {} --solver=solver.prototxt", verb), 1,
           R"("test_lmdb" are BGR, but those of "train_lmdb" are RGB)");
  }
  for (int layer = 0; layer < 2; ++layer) {
    job_.Edit("net.prototxt", "{ scale: 0.01", "{ channel_order: BGR scale: 0.01");
  }
  job_.Train("converted");
  ReplaceStore("train_lmdb", "0", std::nullopt);
  Expect("caffe check --solver=solver.prototxt", 1, "as channel_order needs");
}

}  // namespace
}  // namespace doppio
