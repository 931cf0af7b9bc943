// ImageData, HDF5Data and WindowData, and all data layers on real ranks.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>
#include <vector>

#include "../format/mutate.h"
#include "data/images/resize.h"
#include "data/stores/datum.h"
#include "fed_layer.h"
#include "support/image_files.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::SizeIs;
using Floats = std::vector<float>;

Floats Counting(int count, float first = 0) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class ListedSources : public testing::Test {
 protected:
  std::string Layer(const std::string& type, const std::string& block, const std::string& list,
                    const std::string& settings, const std::string& rest) const {
    return fmt::format(
        "layer {{ name: 'in' type: '{}' top: 'x' top: 'y' {} {{ source: '{}' {} }} {} }}", type,
        block, dir_.Write("list", list), settings, rest);
  }
  std::string Root() const { return fmt::format(" root_folder: '{}/'", dir_.path()); }
  std::string Images(const std::string& list, const std::string& settings = "") const {
    return Layer("ImageData", "image_data_param", list, settings + Root(), "");
  }
  std::string Tables(const std::string& list, const std::string& settings = "batch_size: 1") const {
    return Layer("HDF5Data", "hdf5_data_param", list, settings, "");
  }
  std::string Windows(const std::string& list, const std::string& settings,
                      const std::string& transform = "crop_size: 4") const {
    return Layer("WindowData", "window_data_param", list, settings + Root(),
                 "transform_param { " + transform + " }");
  }

  // Record r has x = (width r, width r + 1, ...) and y = r.
  std::string Table(const std::string& name, int first, int rows, int width = 2) const {
    WriteHdf5File(dir_.Path(name), {{"x", {{rows, width}, Counting(width * rows, width * first)}},
                                    {"y", {{rows}, Counting(rows, first)}}});
    return dir_.Path(name);
  }

  // Each mutant gives batches or an error of the layer's, and both occur.
  template <typename MakeLayer>
  static void ExpectMutantsEndWell(const std::string& sound, MakeLayer make_layer) {
    std::set<bool> outcomes;
    for (int seed = 0; seed < 200; ++seed) {
      const std::string list =
          seed % 2 == 0 ? Damage(sound, seed) : Mutate(sound, seed, "0123456789-.# \n");
      const std::string error = FeedError(make_layer(list), 2);
      outcomes.insert(error.starts_with("net.prototxt:1: error: layer \"in\""));
      EXPECT_THAT(error,
                  testing::AnyOf(HasSubstr("layer \"in\""), HasSubstr("nothing was thrown")));
    }
    EXPECT_THAT(outcomes, SizeIs(2));
  }

  const TempDir dir_;
};

TEST_F(ListedSources, ImageDataReadsUntidyLists) {
  dir_.Write("my photo.png", ImageFile({1, 1, 3, {1, 2, 3}}));
  dir_.Write("grey.png", ImageFile({1, 1, 1, {9}}));
  const std::string list = "\xEF\xBB\xBFmy photo.png 3 \r\n\r\ngrey.png\t 4";
  EXPECT_THAT(FedLayer(Images(list, "batch_size: 3"), {.threads = 2}).Next(),
              ElementsAre(ElementsAre(1, 2, 3, 9, 9, 9, 1, 2, 3), ElementsAre(3, 4, 3)));
  EXPECT_THAT(
      FedLayer(Images("grey.png 0", "is_color: false new_height: 1 new_width: 2")).Next()[0],
      ElementsAre(9, 9));
}

TEST_F(ListedSources, ImageDataAndEncodedStoresDecodeAlike) {
  const struct {
    const char* why;
    std::string file;
    Shape shape;
    Floats first_pixel = {};
  } cases[] = {
      {"grey", PngFile({.type = PngContent::kGray, .rows = {{7}}}), {3, 1, 1}, {7, 7, 7}},
      {"RGBA",
       PngFile({.type = PngContent::kRgba, .rows = {{1, 2, 3, 255}}}),
       {3, 1, 1},
       {3, 2, 1}},
      {"16 bits", PngFile({.depth = 16, .rows = {{1, 1, 2, 2, 3, 3}}}), {3, 1, 1}, {3, 2, 1}},
      {"a palette",
       PngFile({.type = PngContent::kPalette, .rows = {{0}}, .chunks = PngChunk("PLTE", "abc")}),
       {3, 1, 1},
       {99, 98, 97}},
      {"red in CMYK", JpegFile({1, 1, 4, {0, 255, 255, 0}}), {3, 1, 1}, {0, 0, 255}},
      {"turned by EXIF", WithExif(JpegFile(GradientImage(8, 16, 3)), ExifOf(6)), {3, 16, 8}},
  };
  for (const auto& [why, file, shape, first_pixel] : cases) {
    SCOPED_TRACE(why);
    dir_.Write("image", file);
    FedLayer listed(Images("image 1"));
    WriteRawStore(dir_.Path(why), {SerializeEncodedDatum(BytesOf(file), 1)});
    FedLayer stored(
        fmt::format("layer {{ type: 'Data' top: 'x' transform_param {{ force_color: true }} "
                    "data_param {{ source: '{}' batch_size: 1 }} }}",
                    dir_.Path(why)));
    EXPECT_EQ(listed.shape(), shape);
    EXPECT_EQ(stored.shape(), shape);
    const Floats values = listed.Next()[0];
    EXPECT_EQ(stored.Next()[0], values);
    if (!first_pixel.empty()) {
      EXPECT_THAT(values, Pointwise(FloatNear(2), first_pixel));
    }
  }
}

TEST_F(ListedSources, ImageDataNamesTheFileAndItsLine) {
  const std::string jpeg = JpegFile(RandomImage(64, 64, 3, 1));
  dir_.Write("good.jpg", jpeg);
  dir_.Write("half.jpg", jpeg.substr(0, jpeg.size() / 2));
  dir_.Write("page.jpg", "<html>");
  dir_.Write("small.png", ImageFile(RandomImage(2, 2, 3, 1)));
  for (const std::string name : {"absent.jpg", "half.jpg", "page.jpg", "small.png"}) {
    EXPECT_THAT(FeedError(Images("good.jpg 0\n\n" + name + " 1"), 2),
                AllOf(HasSubstr("net.prototxt:1: error: layer \"in\""), HasSubstr("list:3: "),
                      HasSubstr(dir_.Path(name))));
  }
  EXPECT_THAT(FeedError(Images("good.jpg 0\nsmall.png 0"), 2),
              AllOf(HasSubstr("3x2x2, but the first record is 3x64x64"), HasSubstr("batch_size 1"),
                    HasSubstr("new_height")));
  EXPECT_THAT(FeedError(Images("good.jpg 0\ngood.jpg cat"), 0), HasSubstr("list:2: "));
  EXPECT_THAT(FeedError(Images("\n"), 0), HasSubstr("no images"));
  EXPECT_THAT(FeedError(Layer("ImageData", "image_data_param", "good.jpg 0",
                              "root_folder: '" + dir_.path() + "'", ""),
                        0),
              HasSubstr("end root_folder with a slash"));
}

TEST_F(ListedSources, ImageDataSkipsByTheSeed) {
  dir_.Write("a", ImageFile({1, 1, 1, {0}}));
  const std::string text = Images("a 0\na 1\na 2\na 3\na 4", "batch_size: 2 rand_skip: 3");
  std::set<Floats> starts;
  for (uint64_t seed = 0; seed < 20; ++seed)
    starts.insert(FedLayer(text, {.seed = seed}).Next()[1]);
  EXPECT_THAT(starts, ElementsAre(Floats{0, 1}, Floats{1, 2}, Floats{2, 3}));
}

TEST_F(ListedSources, Hdf5BatchesRunOnAcrossFiles) {
  const std::string list = fmt::format("\xEF\xBB\xBF{} \r\n\r\n{} {}\n", Table("a b.h5", 0, 3),
                                       Table("empty.h5", 3, 0), Table("c.h5", 3, 2));
  FedLayer layer(Tables(list, "batch_size: 4"));
  EXPECT_THAT(layer.Next(), ElementsAre(Counting(8), Counting(4)));
  EXPECT_THAT(layer.Next(), ElementsAre(Floats{8, 9, 0, 1, 2, 3, 4, 5}, Floats{4, 0, 1, 2}));
}

TEST_F(ListedSources, Hdf5ShufflesOverMoreFilesThanStayOpenWhileOthersAreWritten) {
  for (const int width : {2, 8000}) {  // Only the narrow rows are kept in memory.
    std::string list;
    for (int i = 0; i < 70; ++i) list += Table(std::to_string(i), 2 * i, 2, width) + "\n";
    FedLayer layer(Tables(list, "batch_size: 50 shuffle: true"));
    const Sampler sampler(140, RandomStream(7).Fork("shuffle"));
    for (int position = 0; position < 300;) {
      const std::vector<Floats> batch = layer.Next();
      Table("snapshot", 0, 5);
      for (int i = 0; i < 50; ++i) {
        ASSERT_EQ(batch[1][i], sampler.RecordAt(position++));
        ASSERT_EQ(batch[0][width * i + 1], width * batch[1][i] + 1);
      }
    }
  }
}

TEST_F(ListedSources, Hdf5NamesAllBadFilesAtOnce) {
  const std::string good = Table("good", 0, 2);
  dir_.Write("cut", dir_.Read("good").substr(0, 300));
  WriteHdf5File(dir_.Path("lacks"), {{"x", {{1, 2}, {0, 0}}}, {"label", {{1}, {0}}}});
  WriteHdf5File(dir_.Path("uneven"), {{"x", {{1, 2}, {0, 0}}}, {"y", {{2}, {0, 0}}}});
  WriteHdf5File(dir_.Path("wide"), {{"x", {{1, 3}, {0, 0, 0}}}, {"y", {{1}, {0}}}});
  WriteHdf5File(dir_.Path("scalar"), {{"x", {{}, {0}}}});
  std::string list;
  for (const char* name : {"good", "absent", "list", "cut", "lacks", "uneven", "wide", "scalar"}) {
    list += dir_.Path(name) + "\n";
  }
  EXPECT_THAT(
      FeedError(Tables(list), 0),
      AllOf(HasSubstr("layer \"in\""), HasSubstr("list:2: cannot read"),
            HasSubstr("is not an HDF5 file"), HasSubstr("cut short"),
            HasSubstr("no readable dataset \"y\""), HasSubstr("has 2 rows, but \"x\" has 1"),
            HasSubstr("is 3 in"), HasSubstr("is scalar")));
  EXPECT_THAT(FeedError(Tables(dir_.Read("good")), 0), HasSubstr("source names a list"));
  EXPECT_THAT(FeedError(Tables(""), 0), HasSubstr("names no file"));
  EXPECT_THAT(FeedError(Tables(Table("empty", 0, 0)), 0), HasSubstr("no rows"));
  ExpectMutantsEndWell(good + "\n" + good + "\n\n\n  \n\n\n\n\n\n\n",
                       [&](const std::string& mutant) { return Tables(mutant); });
}

TEST_F(ListedSources, WindowsFillEachBatchWithBothKindsAndNeverRepeatInAnEpoch) {
  dir_.Write("a", ImageFile({1, 7, 1, {0, 1, 2, 3, 4, 5, 6}}));
  std::string list = "# 0\na\n3\n1\n7\n7\n";
  for (int x = 0; x < 7; ++x) {
    list += fmt::format("{1} {2} {0} 0 {0} 0\n", x, x + 1, x < 4 ? 0.1 : x < 6 ? 0.5 : 0.3);
  }
  FedLayer layer(Windows(list, "batch_size: 3 fg_fraction: 0.4 bg_threshold: 0.3", "crop_size: 1"));
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::multiset<float> seen;
    for (int i = 0; i < 2; ++i) {
      const std::vector<Floats> batch = layer.Next();
      EXPECT_THAT(batch[1], ElementsAre(0, 0, batch[0][6] + 1));
      seen.insert({batch[0][0], batch[0][3], batch[0][6]});
    }
    EXPECT_THAT(seen, ElementsAre(0, 1, 2, 3, 4, 5));
  }
}

TEST_F(ListedSources, WindowsAreWarpedWithTheirContext) {
  const Image image = RandomImage(10, 12, 3, 1);
  dir_.Write("a", ImageFile(image));
  const StoredBlob mean{{1, 3, 10, 10}, Counting(300)};
  WriteBlobFile(dir_.Path("mean"), mean);
  // The part of the image, and where in the 8x8 crop it goes.
  const struct {
    const char* why;
    const char* box;
    const char* settings;
    Rectangle from;
    Rectangle to;
  } cases[] = {
      {"no context", "2 1 6 3", "", {1, 2, 3, 5}, {0, 0, 8, 8}},
      {"context doubles the box", "4 3 7 6", "context_pad: 2", {1, 2, 9, 9}, {0, 0, 8, 8}},
      {"2 of 9 pixels lie outside", "0 0 3 3", "context_pad: 2", {0, 0, 7, 7}, {2, 2, 6, 6}},
      {"a square", "3 4 8 5", "crop_mode: 'square'", {2, 3, 7, 7}, {0, 0, 8, 8}},
  };
  for (const auto& [why, box, settings, from, to] : cases) {
    const Image warped = Resize(image, from, to.height, to.width);
    std::set<Floats> expected;
    for (const bool mirror : {false, true}) {
      Floats values(192);
      for (int64_t i = 0; i < std::ssize(warped.pixels); ++i) {
        const int64_t c = i % 3;
        const int64_t y = to.top + i / 3 / to.width;
        const int64_t x = mirror ? 7 - to.left - i / 3 % to.width : to.left + i / 3 % to.width;
        values[(c * 8 + y) * 8 + x] =
            (static_cast<float>(warped.pixels[i]) - mean.data[(c * 10 + y + 1) * 10 + x + 1]) / 2;
      }
      expected.insert(values);
    }
    FedLayer layer(Windows(fmt::format("# 0\na\n3\n10\n12\n1\n1 1 {}", box),
                           fmt::format("batch_size: 1 fg_fraction: 1 scale: 0.5 {}", settings),
                           "crop_size: 8 mirror: true mean_file: '" + dir_.Path("mean") + "'"));
    std::set<Floats> drawn;
    for (int i = 0; i < 12; ++i) drawn.insert(layer.Next()[0]);
    EXPECT_EQ(drawn, expected) << why;
  }
}

TEST_F(ListedSources, WindowsTakeTheirMeanAndDeviationInTheOrderThatIsAskedFor) {
  dir_.Write("a", ImageFile({1, 1, 3, {10, 20, 30}}));
  FedLayer layer(Windows("# 0\na\n3\n1\n1\n1\n1 1 0 0 0 0", "batch_size: 1 fg_fraction: 1",
                         "crop_size: 1 channel_order: RGB mean_value: [2, 4, 6] "
                         "std_value: [1, 2, 4]"));
  EXPECT_THAT(layer.Next()[0], ElementsAre(28, 8, 1));
}

TEST_F(ListedSources, WindowsAndCropsOfAJpegAreThoseOfItsPixels) {
  const std::string jpeg = JpegFile(RandomImage(70, 90, 3, 1));
  std::vector<std::vector<Floats>> batches;
  for (const std::string& file :
       {jpeg, ImageFile(DecodeImage(BytesOf(jpeg), ColorMode::kColor, ""))}) {
    dir_.Write("a", file);
    const Floats windows =
        FedLayer(Windows("# 0\na\n3\n70\n90\n2\n1 1 40 35 60 50\n1 1 80 60 89 69",
                         "batch_size: 2 fg_fraction: 1 context_pad: 2", "crop_size: 12"))
            .Next()[0];
    const Floats crops =
        FedLayer(Layer("ImageData", "image_data_param", "a 0", "batch_size: 9" + Root(),
                       "transform_param { crop_size: 9 }"))
            .Next()[0];
    batches.push_back({windows, crops});
  }
  EXPECT_EQ(batches[0], batches[1]);
}

TEST_F(ListedSources, WindowFilesAreRefusedByLine) {
  dir_.Write("a", ImageFile(RandomImage(9, 9, 3, 1)));
  const std::string head = "# 0\r\na\r\n3\r\n9\r\n9\r\n2\r\n0 0.0 1 1 5 5\r\n";
  const struct {
    std::string list;
    const char* message;
  } cases[] = {
      {"", "no window has an overlap below bg_threshold"},
      {"a 1", "list:1: \"a 1\" stands where"},
      {head, "list:7: the file ends before a window's class"},
      {head + "1 0,7 1 1 5 5", "list:8: the overlap is \"0,7\""},
      {head + "1 0.7 1.5 1 5 5", "list:8: x1 is \"1.5\""},
      {head + "0 0.7 1 1 5 5", "list:8: the window from (1, 1) to (5, 5) is foreground"},
      {head + "1 0.7 6 1 5 5", "is empty"},
      {head + "1 0.7 1 1 9 5", "list:8: the window from (1, 1) to (9, 5) does not lie in"},
      {head + "1 0.2 1 1 5 5", "at least fg_threshold"},
      {head + "1 0.2 1 1 5 5\n# 1\nb\n3 9 9 1\n1 1 0 0 1 1", "list:10: cannot read"},
  };
  for (const auto& [list, message] : cases) {
    EXPECT_THAT(FeedError(Windows(list, "batch_size: 4")), HasSubstr(message));
  }
  for (const std::string settings : {"batch_size: 4", "batch_size: 4 context_pad: 1"}) {
    ExpectMutantsEndWell(head + "1 0.7 0 2 8 8\n",
                         [&](const std::string& mutant) { return Windows(mutant, settings); });
  }
}

// 11 records in every form, which no count of ranks divides. Record i has label i % 4.
class FedJob : public TinyJob {
 public:
  FedJob() {
    std::vector<std::string> encoded;
    std::vector<std::string> floats;
    std::string images;
    std::string windows;
    Floats labels;
    for (int i = 0; i < 11; ++i) {
      const std::string file = ImageFile(RandomImage(7 + i % 3, 9 - i % 2, 3, i));
      Write(std::to_string(i), file);
      encoded.push_back(SerializeEncodedDatum(BytesOf(file), i % 4));
      floats.push_back(SerializeFloatDatum({1, 1, 1}, Floats(1, i % 4), 0));
      images += fmt::format("{} {}\n", i, i % 4);
      windows += fmt::format("# {0}\n{0}\n3 7 8 2\n0 0 0 0 4 4\n{1} 1 2 1 7 6\n", i, 1 + i % 3);
      labels.push_back(static_cast<float>(i % 4));
    }
    WriteRawStore(Path("encoded"), encoded, Backend::kLevelDb);
    WriteRawStore(Path("floats"), floats);
    Write("images", images);
    Write("windows", windows);
    WriteHdf5File(Path("a.h5"), {{"h", {{11, 2}, Counting(22)}}, {"h_label", {{11}, labels}}});
    Write("tables", "a.h5");
  }
};

constexpr const char* kFourSources = R"(
  layer { name: "d" type: "Data" top: "d" top: "d_label"
    transform_param { scale: 0.004 crop_size: 5 mirror: true pad: 1
                      random_resize_param { min_size: 6 max_size: 9 } }
    data_param { source: "encoded" batch_size: 2 shuffle: true } }
  layer { name: "i" type: "ImageData" top: "i" top: "i_label"
    transform_param { scale: 0.004 crop_size: 5 random_aspect_ratio_param {} }
    image_data_param { source: "images" batch_size: 2 shuffle: true } }
  layer { name: "h" type: "HDF5Data" top: "h" top: "h_label"
    hdf5_data_param { source: "tables" batch_size: 2 shuffle: true } }
  layer { name: "w" type: "WindowData" top: "w" top: "w_label"
    transform_param { crop_size: 5 mirror: true }
    window_data_param { source: "windows" batch_size: 2 fg_fraction: 0.5 scale: 0.004 } }
)";
constexpr const char* kTrainLoss = "iters), loss = ";

TEST(DataOnRanks, EveryLayerResumesInMidEpochOnAnotherNumberOfRanks) {
  const FedJob job;
  std::string net = kFourSources;
  for (const char* blob : {"d", "i", "h", "w"}) {
    net += fmt::format(
        "layer {{ name: '{0}_fc' type: 'InnerProduct' bottom: '{0}' top: '{0}_fc' "
        "inner_product_param {{ num_output: 4 weight_filler {{ type: 'xavier' }} }} }}\n"
        "layer {{ name: '{0}_loss' type: 'SoftmaxWithLoss' bottom: '{0}_fc' bottom: '{0}_label' "
        "}}\n",
        blob);
  }
  job.Write("net.prototxt", net);
  const std::string common = "base_lr: 0.002 snapshot_format: HDF5 snapshot: 2 ";
  job.Train("one", common + "iter_size: 6", 1, "--threads=2");
  job.Train("three", common + "iter_size: 2 max_iter: 2", 3);
  job.Train("two", common + "iter_size: 3", 2, "--snapshot=three_iter_2.solverstate.h5");
  EXPECT_THAT(job.Weights("two_iter_6.caffemodel.h5"),
              Pointwise(FloatNear(1e-5F), job.Weights("one_iter_6.caffemodel.h5")));
}

TEST(DataOnRanks, RecordsOfDifferentKindsOfSourceStayPaired) {
  const FedJob job;
  job.Write("net.prototxt", std::string(kFourSources) + R"(
    layer { name: "f" type: "Data" top: "f"
            data_param { source: "floats" batch_size: 2 shuffle: true prefetch: 1 } }
    layer { name: "unused" type: "Concat" bottom: "d" bottom: "i" bottom: "w" top: "unused"
            concat_param { axis: 0 } }
    layer { name: "shift" type: "Bias" bottom: "f" top: "shifted" bias_param { filler { value: 2 } } }
    layer { name: "dl" type: "EuclideanLoss" bottom: "shifted" bottom: "d_label" }
    layer { name: "il" type: "EuclideanLoss" bottom: "shifted" bottom: "i_label" }
    layer { name: "hl" type: "EuclideanLoss" bottom: "shifted" bottom: "h_label" })");
  // Differences of 2 give each a loss of 2. Any other pairing gives another.
  EXPECT_THAT(NumbersAfter(job.Train("run", "base_lr: 0", 3), kTrainLoss),
              AllOf(SizeIs(6), Each(6.0F)));
}

TEST(DataOnRanks, TheFeedCropsWhereTheTransformOpWould) {
  const TinyJob job;
  job.Edit("net.prototxt", "mean_value: 128", "mean_value: [100, 128, 150]");
  job.Train("feed");
  Floats mean;
  for (const float value : {100, 128, 150}) mean.insert(mean.end(), 64, value);
  WriteBlobFile(job.Path("mean"), {{1, 3, 8, 8}, mean});
  job.Edit("net.prototxt", "mean_value: [100, 128, 150]", "mean_file: 'mean'");
  job.Train("op");
  EXPECT_EQ(job.Weights("op_iter_6.caffemodel"), job.Weights("feed_iter_6.caffemodel"));
}

}  // namespace
}  // namespace doppio::test
