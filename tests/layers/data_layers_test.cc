#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <string>

#include "format/io/stored_blob.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"
#include "support/temp_dir.h"

namespace doppio::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string DataLayer(const std::string& type, const std::string& settings,
                      const std::string& transform = "") {
  const std::map<std::string, std::string> blocks = {{"Data", "data_param"},
                                                     {"ImageData", "image_data_param"},
                                                     {"HDF5Data", "hdf5_data_param"},
                                                     {"WindowData", "window_data_param"}};
  return Layer(type, "", "x label",
               blocks.at(type) + " { source: 'absent' batch_size: 8 " + settings + " }" +
                   (transform.empty() ? "" : " transform_param { " + transform + " }"));
}

BuiltNet BuildWithoutData(const std::string& text, const std::map<std::string, Shape>& shapes) {
  ParameterTable parameters;
  return BuildText(text, parameters, {.input_shapes = shapes});
}

TEST(DataLayers, BecomeInputsOfTheGivenShapes) {
  for (const std::string type : {"Data", "ImageData", "HDF5Data", "WindowData"}) {
    const std::string text =
        DataLayer(type, "", type == "HDF5Data" ? "" : "crop_size: 9 mean_file: 'absent'");
    const auto inputs = [&](const std::map<std::string, Shape>& shapes) {
      const Graph graph = BuildWithoutData(text, shapes).graph;
      std::vector<std::string> found;
      for (const Graph::Input& input : graph.inputs) {
        EXPECT_EQ(input.kind, Graph::Input::Kind::kBlob);
        found.push_back(input.name + " " + graph.shape(input.value).ToString());
      }
      return found;
    };
    EXPECT_THAT(inputs({{"x", {2, 3, 4, 5}}}), ElementsAre("x 2x3x4x5", "label 2")) << type;
    EXPECT_THAT(inputs({{"x", {2, 4}}, {"label", {2, 7}}}), ElementsAre("x 2x4", "label 2x7"));
  }
}

TEST(DataLayers, CheckTheirSettingsWithoutData) {
  const auto resize = [](const std::string& sizes) {
    return "crop_size: 8 random_resize_param { " + sizes + " }";
  };
  const auto aspect = [](const std::string& ratios) {
    return "crop_size: 8 random_aspect_ratio_param { " + ratios + " }";
  };
  const struct {
    std::string text;
    const char* message;
  } cases[] = {
      {Layer("ImageData", "", "x", "image_data_param {}"), "source is missing"},
      {Layer("HDF5Data", "", "x", "hdf5_data_param { source: 's' }"), "batch_size is missing"},
      {DataLayer("Data", "prefetch: 0"), "prefetch is 0"},
      {DataLayer("Data", "", "force_color: true force_gray: true"), "both force_color and"},
      {DataLayer("Data", "force_encoded_color: true", "force_gray: true"), "both force_encoded"},
      {DataLayer("Data", "", "mean_file: 'm' mean_value: 1"), "both mean_file and"},
      {DataLayer("Data", "", "pad: 4000000000"), "pad is 4000000000"},
      {DataLayer("Data", "", "random_resize_param {}"), "needs a crop_size"},
      {DataLayer("Data", "", resize("min_size: 12 max_size: 9")), "min_size is 12"},
      {DataLayer("Data", "", resize("min_size: 7 max_size: 9")), "side of 7, but crop_size is 8"},
      {DataLayer("Data", "", resize("min_size: 9") + " mean_file: 'm'"), "use mean_value"},
      {DataLayer("ImageData", "", "random_aspect_ratio_param {}"), "needs a crop_size"},
      {DataLayer("ImageData", "", aspect("max_area_ratio: 0.4")), "max_area_ratio is 0.4"},
      {DataLayer("ImageData", "", aspect("aspect_ratio_change: nan")), "change is nan"},
      {DataLayer("ImageData", "new_height: 5"), "new_height is 5 and new_width is 0"},
      {DataLayer("HDF5Data", "", "scale: 2"), "does not transform"},
      {DataLayer("WindowData", ""), "crop_size is 0"},
      {DataLayer("WindowData", "context_pad: 4", "crop_size: 8"), "context_pad 4"},
      {DataLayer("WindowData", "crop_mode: 'wrap'", "crop_size: 8"), "no crop_mode \"wrap\""},
      {DataLayer("WindowData", "fg_fraction: 25", "crop_size: 8"), "fg_fraction is 25"},
      {DataLayer("WindowData", "", "crop_size: 8 pad: 1"), "augmented with pad"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(ErrorOf([&] {
                  BuildWithoutData(row.text, {{"x", {1, 3, 8, 8}}});
                }),
                AllOf(HasSubstr("net.prototxt:1: error: layer \"x\""), HasSubstr(row.message)));
  }
}

TEST(DataLayers, TransformFloatRecordsOnEveryDevice) {
  for (const DeviceConfig& config : DeviceConfigs()) {
    TestNet net(DataLayer("Data", "", "crop_size: 1 mean_value: 0.5 scale: 2"), config,
                {.training = false, .record = {1, 1, 3}, .record_type = DataType::kFloat});
    const Floats records = RandomFloats(24, RandomStream(1));
    net.Set("x", records);
    Floats expected;
    for (int n = 0; n < 8; ++n) expected.push_back((records[3 * n + 1] - 0.5F) * 2);
    EXPECT_EQ(net.Run().outputs.at("x"), expected);
  }
}

TEST(DataLayers, ExtendAMeanFileOverThePadding) {
  const TempDir dir;
  WriteBlobFile(dir.Path("mean"), {{1, 1, 2, 2}, {1, 2, 3, 4}});
  TestNet net(DataLayer("Data", "", "pad: 1 mean_file: '" + dir.Path("mean") + "'"), PlainCpu(),
              {.record = {1, 4, 4}});
  net.Set("x", Floats(8 * 16));
  Floats first = net.Run().outputs.at("x");
  first.resize(16);
  EXPECT_EQ(first, (Floats{-1, -1, -2, -2, -1, -1, -2, -2, -3, -3, -4, -4, -3, -3, -4, -4}));
}

TEST(DataLayers, TellOfSettingsThatCaffeIgnores) {
  const auto notices = [](const std::string& text) {
    ParameterTable parameters;
    return BuildText(text, parameters).notices;
  };
  EXPECT_THAT(notices(DataLayer("Data", "rand_skip: 3", "force_gray: true")),
              ElementsAre(HasSubstr("rand_skip has no"), HasSubstr("force_gray has no")));
  EXPECT_THAT(notices(DataLayer("ImageData", "rand_skip: 3 scale: 2")),
              ElementsAre(HasSubstr("image_data_param.scale has no")));
  EXPECT_THAT(notices(DataLayer("WindowData", "scale: 2", "scale: 3 crop_size: 4")),
              ElementsAre(HasSubstr("transform_param.scale has no")));
}

}  // namespace
}  // namespace doppio::test
