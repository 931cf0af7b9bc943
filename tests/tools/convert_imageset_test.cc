#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "caffe.pb.h"
#include "data/images/image.h"
#include "data/images/resize.h"
#include "format/prototxt/one_line_text.h"
#include "support/image_files.h"
#include "tools/data_tool_fixture.h"

namespace doppio {
namespace {

using test::GradientImage;
using test::PngFile;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using enum test::PngContent::ColorType;

class ConvertImageset : public test::DataToolTest {
 protected:
  void Add(const std::string& name, std::string_view content) const {
    std::filesystem::create_directories(
        std::filesystem::path(dir_.Path("in/" + name)).parent_path());
    dir_.Write("in/" + name, content);
  }

  // Also lists them in "list", class after class.
  void AddClasses(int images_each) const {
    std::string list;
    for (int i = 0; i < 2 * images_each; ++i) {
      const std::string name = fmt::format("{}/{:02}.png", i < images_each ? "cat" : "dog", i);
      Add(name, test::ImageFile(test::RandomImage(2, 3, 3, i)));
      list += fmt::format("{} {}\n", name, i / images_each);
    }
    dir_.Write("list", list);
  }

  // Returns the log.
  std::string Convert(const std::string& arguments, int status = 0) const {
    const test::ProcessResult result = Shell("convert_imageset " + arguments);
    EXPECT_EQ(result.status, status) << result.output;
    return result.output;
  }

  caffe::Datum DatumAt(const std::string& store, int64_t index) const {
    caffe::Datum datum;
    EXPECT_TRUE(datum.ParseFromString(std::string(Open(store)->At(index).value)));
    return datum;
  }

  // As a data layer sees it.
  Image ImageAt(const std::string& store, int64_t index) const {
    const caffe::Datum datum = DatumAt(store, index);
    const std::span<const uint8_t> data = test::BytesOf(datum.data());
    return datum.encoded() ? DecodeImage(data, ColorMode::kAsStored, "")
                           : MergeChannels(data, datum.channels(), datum.height(), datum.width());
  }

  // "KEY=LABEL" of each record.
  std::vector<std::string> Contents(const std::string& name) const {
    const auto store = Open(name);
    std::vector<std::string> contents;
    contents.reserve(store->size());
    for (int64_t i = 0; i < store->size(); ++i) {
      contents.push_back(fmt::format("{}={}", store->At(i).key, DatumAt(name, i).label()));
    }
    return contents;
  }
};

TEST_F(ConvertImageset, WritesCaffesKeysAndDatumsAndNamesWhatItSkips) {
  const std::string png = test::ImageFile({1, 2, 3, {'b', 'g', 'r', 'B', 'G', 'R'}});
  const std::string jpeg = test::JpegFile(test::RandomImage(32, 32, 3, /*seed=*/1));
  Add("z.png", png);
  Add("my photo.jpg", png);
  Add("notes.txt", "no image");
  Add("half.jpg", jpeg.substr(0, jpeg.size() / 2));
  dir_.Write("list",
             "\xEF\xBB\xBFz.png\t7 \r\n\r\ngone.png 0\nnotes.txt 0\nhalf.jpg 0\nmy photo.jpg  3");
  for (const std::string backend : {"lmdb", "leveldb"}) {
    EXPECT_THAT(Convert(fmt::format("in/ list {0} --backend={0}", backend)),
                AllOf(HasSubstr("] A total of 5 images.\n"), HasSubstr("] Processed 2 files.\n"),
                      HasSubstr("Skipped gone.png (line 3): cannot read \"in/gone.png\""),
                      HasSubstr("Skipped notes.txt (line 4): this is not an image"),
                      HasSubstr("Skipped half.jpg (line 5): the image is cut short"),
                      testing::EndsWith("and skipped 3.\n")));
    EXPECT_EQ(NameOf(*BackendIn(dir_.Path(backend))), backend);
    EXPECT_THAT(Contents(backend), ElementsAre("00000000_z.png=7", "00000004_my photo.jpg=3"));
    EXPECT_EQ(
        OneLineText(DatumAt(backend, 0)),
        "channels: 3 height: 1 width: 2 data: \"bBgGrR\" label: 7 1000: 1");  // The last says BGR.
  }
}

TEST_F(ConvertImageset, GivesTheSameValuesRawAndEncoded) {
  const std::vector<std::string> files = {
      test::JpegFile(GradientImage(8, 16, 3)),
      test::WithExif(test::JpegFile(GradientImage(8, 16, 3)), test::ExifOf(6)),
      test::JpegFile({1, 1, 4, {0, 255, 255, 0}}),
      test::JpegFile(GradientImage(8, 16, 1)),
      PngFile({1, 1, kRgb, 8, {{1, 2, 3}}}),
      PngFile({1, 1, kGray, 8, {{9}}}),
      PngFile({1, 1, kPalette, 8, {{0}}, test::PngChunk("PLTE", "xyz")}),
      PngFile({1, 1, kRgba, 8, {{10, 20, 30, 40}}}),
      PngFile({1, 1, kRgb, 16, {{10, 20, 30, 40, 50, 60}}}),
      "P5 1 1 255 x",
  };
  std::string list;
  for (size_t i = 0; i < files.size(); ++i) {
    Add(std::to_string(i), files[i]);
    list += fmt::format("{} 0\n", i);
  }
  dir_.Write("list", list);
  for (const int channels : {1, 3}) {
    const std::string start =
        channels == 1 ? "--overwrite --gray in/ list " : "--overwrite in/ list ";
    EXPECT_THAT(Convert(start + "raw"), HasSubstr("The images differ in size"));
    Convert(start + "encoded --encoded");
    for (int64_t i = 0; i < std::ssize(files); ++i) {
      EXPECT_TRUE(DatumAt("encoded", i).encoded());
      EXPECT_EQ(ImageAt("raw", i).channels, channels) << i;
      EXPECT_EQ(ImageAt("raw", i).pixels, ImageAt("encoded", i).pixels) << i;
    }
    for (const char* store : {"raw", "encoded"}) EXPECT_EQ(ImageAt(store, 1).height, 16);
  }
  EXPECT_EQ(DatumAt("encoded", 0).data(), files[0]);
  EXPECT_THAT(ImageAt("raw", 2).pixels, ElementsAre(testing::Le(1), testing::Le(1), 255));
}

TEST_F(ConvertImageset, KeepsTheClassesOf16BitMasksUnlessOtherImagesMustBeScaled) {
  Add("empty.png", PngFile({1, 2, kGray, 16, {{0, 0, 0, 0}}}));
  Add("mask.png", PngFile({1, 2, kGray, 16, {{0, 1, 0, 9}}}));
  Add("bright.png", PngFile({1, 2, kGray, 16, {{0, 1, 1, 9}}}));
  dir_.Write("masks", "empty.png 0\nmask.png 0\n");
  dir_.Write("mixed", "mask.png 0\nbright.png 0\n");
  for (const std::string form : {"", "--encoded"}) {
    Convert(form + " --overwrite --gray --resize_height=1 --resize_width=4 in/ masks db");
    EXPECT_THAT(ImageAt("db", 0).pixels, ElementsAre(0, 0, 0, 0));
    EXPECT_THAT(ImageAt("db", 1).pixels, ElementsAre(1, 1, 9, 9));
  }
  EXPECT_THAT(
      Convert("--gray in/ mixed other", 1),
      AllOf(HasSubstr("in/mask.png: error: the image has 16 bits"), HasSubstr("bright.png")));
  EXPECT_THAT(Convert("--encode_type=jpg in/ masks other", 1), HasSubstr("is a mask"));
  EXPECT_FALSE(dir_.Has("other"));
}

TEST_F(ConvertImageset, ResizesAndEncodesAsAsked) {
  const Image image = test::RandomImage(9, 7, 3, /*seed=*/1);
  Add("a.png", test::ImageFile(image));
  Add("b.jpg", test::JpegFile(image));
  dir_.Write("list", "a.png 0\nb.jpg 1\n");
  const struct {
    const char* flags;
    std::string_view of_png, of_jpeg;  // The start of the data.
  } cases[] = {
      {"", "", ""},
      {"--encoded", "\x89PNG", "\xff\xd8"},
      {"--encode_type=png", "\x89PNG", "\x89PNG"},
      {"--encoded --encode_type=JPG", "\xff\xd8", "\xff\xd8"},
  };
  for (const auto& [flags, of_png, of_jpeg] : cases) {
    SCOPED_TRACE(flags);
    Convert(fmt::format(
        "--resize_height=4 --resize_width=5 --check_size --overwrite {} in/ list db", flags));
    EXPECT_TRUE(DatumAt("db", 0).data().starts_with(of_png));
    EXPECT_TRUE(DatumAt("db", 1).data().starts_with(of_jpeg));
    EXPECT_EQ(ImageAt("db", 1).width, 5);
    if (of_png == "\xff\xd8") continue;
    EXPECT_EQ(ImageAt("db", 0).pixels, Resize(image, {0, 0, 9, 7}, 4, 5).pixels);
  }
}

TEST_F(ConvertImageset, ShufflesByTheSeedAloneAndSplitsIntoShards) {
  AddClasses(20);
  EXPECT_THAT(Convert("in/ list plain"), HasSubstr("grouped by label"));
  EXPECT_EQ(Contents("plain")[21], "00000021_dog/21.png=1");
  EXPECT_THAT(Convert("--shuffle --threads=1 in/ list one"), Not(HasSubstr("grouped by label")));
  Convert("--shuffle --threads=3 in/ list three");
  Convert("--shuffle --seed=1 in/ list other");
  EXPECT_TRUE(dir_.Read("one/data.mdb") == dir_.Read("three/data.mdb"));
  const std::vector<std::string> shuffled = Contents("one");
  EXPECT_NE(shuffled, Contents("plain"));
  EXPECT_NE(shuffled, Contents("other"));
  std::set<std::string> names;
  for (const std::string& record : shuffled) names.insert(record.substr(9));
  EXPECT_EQ(names.size(), 40);

  Convert("--shuffle --shards=3 in/ list 'db_%#_of_%*'");
  Convert("--shuffle --shards=3 in/ list db/");
  for (int shard = 0; shard < 3; ++shard) {
    std::vector<std::string> expected;
    for (int i = shard; i < 40; i += 3) expected.push_back(shuffled[i]);
    EXPECT_EQ(Contents(fmt::format("db_{}_of_3", shard)), expected);
    EXPECT_EQ(Contents(fmt::format("db_{}", shard)), expected);
  }
}

TEST_F(ConvertImageset, TakesAFolderForEachClass) {
  AddClasses(10);
  for (const char* name : {"cat/.DS_Store", ".git/x", "README", "dog/Thumbs.db"}) Add(name, "x");
  ASSERT_EQ(
      Shell("mkdir in/cat/more && cp in/cat/00.png in/cat/more && ln -s .. in/cat/more/up").status,
      0);
  EXPECT_THAT(Convert("in db"),
              AllOf(HasSubstr("Shuffling data"), HasSubstr("Label 0 (cat): 11 images"),
                    HasSubstr("Label 1 (dog): 10 images"), HasSubstr("such as README"),
                    HasSubstr("Skipped dog/Thumbs.db"), HasSubstr("and skipped 1.")));
  EXPECT_EQ(dir_.Read("db.classes.txt"), "cat\ndog\n");

  // A test set that lacks a class keeps the training set's labels.
  std::filesystem::remove_all(dir_.Path("in/cat"));
  EXPECT_THAT(Convert("--noshuffle --classes=db.classes.txt in test"),
              HasSubstr("cat has no images"));
  EXPECT_EQ(Contents("test")[0], "00000000_dog/10.png=1");
}

TEST_F(ConvertImageset, WarnsOfLabelsThatStartAtOne) {
  AddClasses(1);
  dir_.Write("list", "cat/00.png 1\ndog/01.png 2\n");
  EXPECT_THAT(Convert("in/ list db"), HasSubstr("it needs num_output: 3"));
}

TEST_F(ConvertImageset, RefusesBeforeAnyWork) {
  AddClasses(1);
  dir_.Write("words", "cat/00.png 0\ndog/01.png dog\n");
  dir_.Write("cats", "cat\n");
  dir_.Write("twins", "cat\ndog\ncat\n");
  dir_.Write("names", "cat/00.png\n");
  dir_.Write("columns", "cat/00.png 0 1 1\n");
  const auto with = [](const char* flags) {
    return fmt::format("convert_imageset {} in/ list out/db", flags);
  };
  ExpectRefused({
      {"no list", "convert_imageset in/ absent out/db", "cannot read \"absent\""},
      {"a word as a label", "convert_imageset in/ words out/db",
       "words:2: error: the label \"dog\""},
      {"no store named", "convert_imageset in/ list", "already exists"},
      {"no class folders", "convert_imageset in/cat out/db", "there is no folder in it"},
      {"no such folder", "convert_imageset absent out/db", "absent: error: cannot list"},
      {"an unknown class", "convert_imageset --classes=cats in out/db", "\"dog\" is not one of"},
      {"a class twice", "convert_imageset --classes=twins in out/db", "name of several classes"},
      {"no labels", "convert_imageset --classes=cats in/ names out/db", "has no labels"},
      {"several labels", "convert_imageset in/ columns out/db", "for several labels"},
      {"an unknown label", with("--classes=cats"), "list:2: error: the label is 1"},
      {"the images themselves", "convert_imageset --overwrite in/ list in", "is not replaced"},
      {"half a size", with("--resize_height=8"), "--resize_width is 0"},
      {"a huge size", with("--resize_height=99999 --resize_width=99999"), "268435456 pixels"},
      {"another format", with("--encode_type=gif"), "use jpg or png"},
      {"more shards than images", with("--shards=3"), "cannot make 3 stores of 2 images"},
      {"a shard's name", "convert_imageset in/ list out/db%#", "add --shards"},
      {"a seed without effect", with("--seed=1"), "add --shuffle"},
      {"negative threads", with("--threads=-1"), "out of range"},
  });
}

TEST_F(ConvertImageset, LeavesNothingWhenItFailsLater) {
  AddClasses(1);
  Add("wide.png", test::ImageFile(GradientImage(3, 2, 3)));
  dir_.Write("mixed", "cat/00.png 0\nwide.png 1\n");
  dir_.Write("half", "cat/00.png 0\ngone.png 1\n");
  const test::Refusal cases[] = {
      {"no slash", "convert_imageset in list out/db",
       "all 2 files were skipped\n  fix: end the root folder with a slash"},
      {"another root", "convert_imageset --backend=leveldb ./ list out/db", "Skipped dog/01.png"},
      {"mixed sizes", "convert_imageset --check_size in/ mixed out/db",
       "\"wide.png\" is 3x3x2, but \"cat/00.png\" is 3x2x3\n  fix: give --resize_height"},
      {"an empty shard", "convert_imageset --shards=2 in/ half out/db", "db_1\" would be empty"},
      {"a full disk", "ulimit -f 8; convert_imageset in out/db", "cannot be written"},
      // The signal comes while it waits for its first image, a pipe.
      {"a signal",
       "mkfifo in/pipe; { echo pipe 0; yes cat/00.png 0 | head -99; } >long; "
       "convert_imageset --threads=1 in/ long out/db & { kill $!; cat in/wide.png; } >in/pipe; "
       "wait $!",
       "interrupted"},
  };
  for (const auto& [why, command, message] : cases) {
    const test::ProcessResult result = Shell(command);
    EXPECT_EQ(result.status, 1) << why;
    EXPECT_THAT(result.output, HasSubstr(message));
    EXPECT_TRUE(std::filesystem::is_empty(dir_.Path("out"))) << why;
  }
}

}  // namespace
}  // namespace doppio
