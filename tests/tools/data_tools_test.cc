#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "caffe.pb.h"
#include "data/stores/datum.h"
#include "data/stores/store.h"
#include "support/process.h"
#include "support/store_builder.h"
#include "tools/data_tool_fixture.h"

namespace doppio {
namespace {

using test::DataToolTest;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

void ExpectEntry(const StoreEntry& entry, std::string_view key, const Shape& shape,
                 std::string_view pixels, int label) {
  caffe::Datum datum;
  ASSERT_TRUE(datum.ParseFromString(std::string(entry.value)));
  EXPECT_EQ(entry.key, key);
  EXPECT_EQ((Shape{datum.channels(), datum.height(), datum.width()}), shape);
  EXPECT_EQ(datum.data(), pixels);
  EXPECT_EQ(datum.label(), label);
}

std::string IdxHeader(const std::vector<uint32_t>& numbers) {
  std::string bytes;
  for (const uint32_t number : numbers) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  }
  return bytes;
}

class ConvertMnistData : public DataToolTest {
 protected:
  ConvertMnistData() {
    dir_.Write("images", IdxHeader({0x803, 2, 2, 3}) + "abcdefghijkl");
    dir_.Write("labels", IdxHeader({0x801, 2}) + "\x07\xc8");
  }
};

TEST_F(ConvertMnistData, WritesCaffesKeysAndDatums) {
  ASSERT_EQ(Shell("convert_mnist_data images labels plain --backend=lmdb && gzip images labels && "
                  "convert_mnist_data -backend leveldb images.gz labels.gz new/packed/")
                .status,
            0);
  EXPECT_EQ(BackendIn(dir_.Path("new/packed")), Backend::kLevelDb);
  for (const char* name : {"plain", "new/packed"}) {
    const auto store = Open(name);
    ASSERT_EQ(store->size(), 2);
    ExpectEntry(store->At(0), "00000000", {1, 2, 3}, "abcdef", 7);
    ExpectEntry(store->At(1), "00000001", {1, 2, 3}, "ghijkl", 200);
  }
}

TEST_F(ConvertMnistData, RefusesBadInput) {
  dir_.Write("one", IdxHeader({0x801, 1}) + "\x07");
  dir_.Write("big", IdxHeader({0x803, 2, 100, 1000}));
  dir_.Write("huge", IdxHeader({0x803, 2, 0xffffffff, 0xffffffff}));
  const auto with_images = [](const char* command) {
    return fmt::format("{} >bad; convert_mnist_data bad labels out/db", command);
  };
  ExpectRefused({
      {"swapped", "convert_mnist_data labels images out/db",
       "labels: error: the file holds labels"},
      {"from two sets", "convert_mnist_data images one out/db", "1 labels, but \"images\" has 2"},
      {"cut short", with_images("head -c -1 images"), "holds 1 of the 2 images"},
      {"two files joined", with_images("cat images images"), "more than the 2 images"},
      {"gzip without its checksum", with_images("gzip <images | head -c -8"),
       "bad: error: the gzip"},
      {"an empty file", with_images("true"), "too short"},
      {"a saved error page", with_images("echo '<html>'"), "web page"},
      {"another format", with_images("echo label,pixel1"), "starts with 0x6c616265"},
      {"a damaged header", with_images("cat huge"), "out of range"},
      {"a folder", "convert_mnist_data . labels out/db", "Is a directory"},
      {"only the gzipped file is there", "gzip <one >z.gz; convert_mnist_data images z out/db",
       "did you mean \"z.gz\""},
      {"a misspelt back end", "convert_mnist_data --backend=levledb images labels out/db",
       "did you mean \"leveldb\""},
      {"an existing path", "convert_mnist_data images labels one", "already exists"},
      {"a full disk", "ulimit -f 8; convert_mnist_data images labels out/db", "cannot be written"},
      {"a full disk under LevelDB",
       "{ cat big; yes | head -c 200000; } >bad; ulimit -f 8; "
       "convert_mnist_data --backend=leveldb bad labels out/db",
       "cannot be written"},
      {"no store named", "convert_mnist_data images labels", "IMAGES LABELS DB"},
  });
}

class ConvertCifarData : public DataToolTest {
 protected:
  // Each file is black images of class 0, but for its first: that has the file's number as its
  // label and "RGB" as its first pixels.
  ConvertCifarData() {
    std::filesystem::create_directory(dir_.Path("cifar-10-batches-bin"));
    for (int number = 1; number <= 6; ++number) {
      const std::string name = number < 6 ? fmt::format("data_batch_{}", number) : "test_batch";
      const std::string path = dir_.Write(fmt::format("cifar-10-batches-bin/{}.bin", name),
                                          fmt::format("{:c}RGB", number));
      std::filesystem::resize_file(path, 30'730'000);
    }
  }
};

TEST_F(ConvertCifarData, WritesCaffesKeysAndDatums) {
  ASSERT_EQ(Shell("gzip -1 */test_batch.bin && convert_cifar_data cifar-10-* out lmdb").status, 0);
  const std::string pixels = "RGB" + std::string(3069, '\0');
  const auto train = Open("out/cifar10_train_lmdb");
  ASSERT_EQ(train->size(), 50000);
  ExpectEntry(train->At(0), "00000", {3, 32, 32}, pixels, 1);
  ExpectEntry(train->At(40000), "40000", {3, 32, 32}, pixels, 5);
  const auto test = Open("out/cifar10_test_lmdb");
  ASSERT_EQ(test->size(), 10000);
  ExpectEntry(test->At(0), "00000", {3, 32, 32}, pixels, 6);
}

TEST_F(ConvertCifarData, WritesLevelDb) {
  ASSERT_EQ(Shell("convert_cifar_data cifar-10-* out leveldb").status, 0);
  EXPECT_EQ(BackendIn(dir_.Path("out/cifar10_test_leveldb")), Backend::kLevelDb);
  const auto train = Open("out/cifar10_train_leveldb");
  ASSERT_EQ(train->size(), 50000);
  ExpectEntry(train->At(40000), "40000", {3, 32, 32}, "RGB" + std::string(3069, '\0'), 5);
}

TEST_F(ConvertCifarData, RefusesBadInput) {
  const std::string convert = "; convert_cifar_data cifar-10-* out lmdb";
  // The damage adds up, so each row's fault is met before that of the row above.
  ExpectRefused({
      {"the folder above", "convert_cifar_data . out lmdb", "give \"./cifar-10-batches-bin\""},
      {"an unknown back end", "convert_cifar_data cifar-10-* out hdf5", "use lmdb or leveldb"},
      {"the last file is cut short", "truncate -s -1 */test_batch.bin" + convert,
       "test_batch.bin: error: the file is cut short: it holds 9999 of 10000"},
      {"too long", "truncate -s +1 */data_batch_1.bin" + convert, "more than 10000 images"},
      {"another format", "yes | head -c 9999 | tee */data_batch_1.bin >copy" + convert,
       "image 0 has label 121"},
      {"a file is missing", "rm */data_batch_3.bin" + convert, "data_batch_3.bin: error"},
  });
}

using ComputeImageMean = DataToolTest;

TEST_F(ComputeImageMean, WritesALegacyBlobAndLogsChannelMeans) {
  test::WriteStore(dir_.Path("db"), {2, 1, 2}, {{{0, 10, 255, 1}}, {{1, 20, 255, 3}}});
  for (const char* output : {"", "new/mean.binaryproto"}) {
    const test::ProcessResult result = Shell(fmt::format("compute_image_mean db {}", output));
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.output, AllOf(HasSubstr("] Number of channels: 2\n"),
                                     HasSubstr("] mean_value channel [0]: 7.75\n"),
                                     HasSubstr("] mean_value channel [1]: 128.5\n")));
  }
  caffe::BlobProto mean;
  ASSERT_TRUE(mean.ParseFromString(dir_.Read("new/mean.binaryproto")));
  EXPECT_EQ((Shape{mean.num(), mean.channels(), mean.height(), mean.width()}), (Shape{1, 2, 1, 2}));
  EXPECT_THAT(mean.data(), ElementsAre(0.5, 15, 255, 2));
}

TEST_F(ComputeImageMean, RefusesBadInput) {
  const std::vector<uint8_t> pixels(6);
  test::WriteRawStore(dir_.Path("mixed"),
                      {SerializeDatum({1, 2, 3}, pixels, 0), SerializeDatum({1, 3, 2}, pixels, 0)});
  ExpectRefused({
      {"mixed sizes", "compute_image_mean mixed out/mean", "\"00000001\" that is 1x3x2"},
      {"a bad output path is found before any work",
       "touch file; compute_image_mean mixed file/mean", "cannot write \"file/mean\""},
      {"no store", "compute_image_mean absent out/mean", "/absent\" does not exist"},
      {"a misspelt back end", "compute_image_mean --backend=lmbd mixed", "unknown back end"},
      {"a word too many", "compute_image_mean mixed out/mean lmdb", "too many arguments"},
  });
}

TEST_F(DataToolTest, HelpShowsTheUsage) {
  for (const std::string tool :
       {"compute_image_mean", "convert_cifar_data", "convert_imageset", "convert_mnist_data"}) {
    const test::ProcessResult result = Shell(tool + " --help");
    EXPECT_EQ(result.status, 0);
    EXPECT_THAT(result.output, testing::StartsWith("usage: " + tool));
  }
  EXPECT_THAT(Shell("convert_imageset --help").output,
              AllOf(HasSubstr("\n  --shards "), testing::Not(HasSubstr("logtostderr"))));
}

}  // namespace
}  // namespace doppio
