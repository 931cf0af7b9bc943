#include "data/images/image.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "support/expect_error.h"
#include "support/image_files.h"

namespace doppio {
namespace {

using std::string_literals::operator""s;
using test::ErrorOf;
using test::PngChunk;
using test::PngFile;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using Bytes = std::vector<uint8_t>;
using enum test::PngContent::ColorType;

Image Decode(std::string_view file, ColorMode mode = ColorMode::kAsStored) {
  return DecodeImage(test::BytesOf(file), mode, "NAME");
}

int LargestDifference(const Bytes& a, const Bytes& b) {
  if (a.size() != b.size()) return 256;
  int largest = 0;
  for (size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

// One pixel wide. `table` is a palette or masks.
std::string BmpFile(int height, char bits, char compression, const std::string& table,
                    const std::string& rows) {
  std::string file = "BM" + std::string(52, '\0');
  file[10] = static_cast<char>(54 + table.size());
  file[14] = 40;
  file[18] = file[26] = 1;
  for (int i = 0; i < 4; ++i) file[22 + i] = static_cast<char>(height >> 8 * i);
  file[28] = bits;
  file[30] = compression;
  file[46] = static_cast<char>(bits <= 8 ? table.size() / 4 : 0);
  return file + table + rows;
}

struct Sample {
  const char* why;
  std::string file;
  Bytes pixels;  // Two, as stored: grey or BGR.
};

std::vector<Sample> LosslessSamples() {
  const Bytes color{30, 20, 10, 0, 100, 200};
  const std::string palette = PngChunk("PLTE", "\xc8\x64\x00\x0a\x14\x1e"s);
  return {
      {"RGB", PngFile({1, 2, kRgb, 8, {{10, 20, 30, 200, 100, 0}}}), color},
      {"alpha is dropped", PngFile({1, 2, kRgba, 8, {{10, 20, 30, 0, 200, 100, 0, 9}}}), color},
      {"16 bits keep the high byte",
       PngFile({1, 2, kRgb, 16, {{10, 255, 20, 255, 30, 255, 200, 0, 100, 0, 0, 0}}}), color},
      {"a palette with transparency",
       PngFile({1, 2, kPalette, 4, {{0x10}}, palette + PngChunk("tRNS", "\x01")}), color},
      {"interlaced", PngFile({1, 2, kRgb, 8, {{10, 20, 30}, {200, 100, 0}}, "", true}), color},
      {"grey", PngFile({1, 2, kGray, 8, {{7, 200}}}), {7, 200}},
      {"grey in 2 bits", PngFile({1, 2, kGray, 2, {{0x70}}}), {85, 255}},
      {"grey and alpha", PngFile({1, 2, kGrayAlpha, 16, {{7, 9, 0, 0, 200, 9, 1, 1}}}), {7, 200}},
      {"BMP rows go up", BmpFile(2, 24, 0, "", "\x00\x64\xc8_\x1e\x14\x0a_"s), color},
      {"or down, with alpha", BmpFile(-2, 32, 0, "", "\x1e\x14\x0a_\x00\x64\xc8_"s), color},
      {"a BMP palette", BmpFile(2, 1, 0, "\x00\x64\xc8_\x1e\x14\x0a_"s, "\x00___\x80___"s), color},
      {"a grey one", BmpFile(-2, 8, 0, "AAA_BBB_", "\x01___\x00___"s), {'B', 'A'}},
      {"5, 6 and 5 bits",
       BmpFile(-2, 16, 3, "\0\xf8\0\0\xe0\x07\0\0\x1f\0\0\0"s, "\xe1\x07__\x00\xf8__"s),
       {8, 252, 0, 0, 0, 248}},
      {"PPM", "P6\n# by hand\n2 1\n255\n\x0a\x14\x1e\xc8\x64\x00"s, color},
      {"PPM as text", "P3 2 1 255 10 20 30\r\n200 100 0", color},
      {"PGM in 16 bits", "P5 2 1 65535 A_B_", {'A', 'B'}},
      {"PGM as text is scaled", "P2 2 1 15 3 15", {51, 255}},
      {"PBM rows fill a byte", "P4 1 2 \x80\x7f", {0, 255}},
      {"PBM as text", "P1 2 1 01", {255, 0}},
  };
}

TEST(Image, DecodesEachKindOfPixelInEachMode) {
  for (const auto& [why, file, pixels] : LosslessSamples()) {
    SCOPED_TRACE(why);
    Bytes color = pixels;
    if (pixels.size() == 2)
      color = {pixels[0], pixels[0], pixels[0], pixels[1], pixels[1], pixels[1]};
    Bytes gray;
    for (const int i : {0, 3}) {
      gray.push_back((114 * color[i] + 587 * color[i + 1] + 299 * color[i + 2]) / 1000);
    }
    EXPECT_EQ(Decode(file).pixels, pixels);
    EXPECT_EQ(Decode(file, ColorMode::kColor).pixels, color);
    EXPECT_LE(LargestDifference(Decode(file, ColorMode::kGray).pixels, gray), 1);
  }
}

TEST(Image, DecodesEachKindOfJpeg) {
  const struct {
    const char* why;
    Bytes stored;
    Bytes color;
    uint8_t gray;
  } cases[] = {
      {"grey", {90}, {90, 90, 90}, 90},
      {"colour", {0, 100, 200}, {0, 100, 200}, 119},
      {"red ink", {0, 255, 255, 0}, {0, 0, 255}, 76},
      {"cyan and half black", {255, 0, 0, 127}, {128, 128, 0}, 90},
  };
  for (const auto& [why, stored, color, gray] : cases) {
    for (const bool progressive : {false, true}) {
      SCOPED_TRACE(why);
      const std::string file = test::JpegFile({1, 1, std::ssize(stored), stored}, progressive);
      EXPECT_EQ(Decode(file).channels, stored.size() == 1 ? 1 : 3);
      EXPECT_LE(LargestDifference(Decode(file, ColorMode::kColor).pixels, color), 1);
      EXPECT_LE(LargestDifference(Decode(file, ColorMode::kGray).pixels, {gray}), 1);
    }
  }
}

TEST(Image, AppliesEachExifOrientation) {
  const Image stored{2, 3, 1, {10, 20, 30, 40, 50, 60}};
  const Bytes upright[] = {stored.pixels,
                           stored.pixels,
                           {30, 20, 10, 60, 50, 40},
                           {60, 50, 40, 30, 20, 10},
                           {40, 50, 60, 10, 20, 30},
                           {10, 40, 20, 50, 30, 60},
                           {40, 10, 50, 20, 60, 30},
                           {60, 30, 50, 20, 40, 10},
                           {30, 60, 20, 50, 10, 40},
                           stored.pixels};  // Only 1 to 8 are defined.
  for (int orientation = 0; orientation <= 9; ++orientation) {
    const std::string exif = test::ExifOf(orientation, /*big_endian=*/orientation % 3 == 0);
    for (const std::string& file :
         {test::WithExif(test::JpegFile(stored), exif),
          PngFile({2, 3, kGray, 8, {{10, 20, 30}, {40, 50, 60}}, PngChunk("eXIf", exif)})}) {
      const Image image = Decode(file);
      EXPECT_EQ(image.height, orientation >= 5 && orientation <= 8 ? 3 : 2);
      EXPECT_LE(LargestDifference(image.pixels, upright[orientation]), 2) << orientation;
    }
  }
}

TEST(Image, ReadsWhatItEncodes) {
  for (const int channels : {1, 3}) {
    const Image noise = test::RandomImage(70, 90, channels, /*seed=*/1);
    EXPECT_EQ(Decode(test::ImageFile(noise)).pixels, noise.pixels);
    const Image smooth = test::GradientImage(300, 400, channels);
    const Image decoded = Decode(test::ImageFile(smooth, ImageFormat::kJpeg));
    EXPECT_LE(LargestDifference(decoded.pixels, smooth.pixels), 3);
  }
  EXPECT_THAT(
      ErrorOf([] { test::ImageFile(test::GradientImage(1, 70000, 1), ImageFormat::kJpeg); }),
      HasSubstr("store it as PNG"));
}

TEST(Image, SplitsAndMergesChannels) {
  const Image image{1, 2, 3, {1, 2, 3, 4, 5, 6}};
  Bytes planes(6);
  SplitChannels(image, planes);
  EXPECT_EQ(planes, (Bytes{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(MergeChannels(planes, 3, 1, 2).pixels, image.pixels);
}

TEST(Image, NeverPadsAFileThatIsCutShort) {
  const Image image = test::RandomImage(17, 18, 3, /*seed=*/1);
  for (const std::string& file : {test::JpegFile(image), test::JpegFile(image, true),
                                  test::ImageFile(image), "P5 3 2 255 abcdef"s}) {
    const size_t end_marker = file == test::JpegFile(image) ? 2 : 0;
    for (size_t size = 4; size < file.size() - end_marker; ++size) {
      ASSERT_THAT(ErrorOf([&] { Decode(file.substr(0, size)); }),
                  StartsWith("NAME: error: the image is cut short"))
          << size << " of " << file.size();
    }
    EXPECT_EQ(Decode(file.substr(0, file.size() - end_marker)).pixels, Decode(file + "x").pixels);
  }
}

TEST(Image, SaysWhatARefusedFileIs) {
  std::string huge_jpeg = test::JpegFile(test::GradientImage(8, 8, 3));
  huge_jpeg.replace(huge_jpeg.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  std::string endless = test::JpegFile(test::GradientImage(8, 8, 1), /*progressive=*/true);
  const size_t first_scan = endless.find("\xff\xda");
  const std::string scan =
      endless.substr(first_scan, endless.find("\xff\xc4", first_scan) - first_scan);
  for (int i = 0; i < 600; ++i) endless.insert(first_scan, scan);
  const struct {
    std::string file;
    const char* message;
  } cases[] = {
      {"", "an empty file"},
      {"<html>404</html>", "a web page"},
      {"GIF89a", "a GIF image"},
      {BmpFile(2, 8, 1, "", ""), "a compressed BMP"},
      {huge_jpeg, "60000 high and 60000 wide, but the limit is 268435456 pixels"},
      {PngFile({1 << 30, 1 << 30}), "the limit is"},
      {"P5 99999999999999999999 2 255 ", "the limit is"},
      {PngFile({16000, 16000}), "cut short"},
      {"P5 0 2 255 ", "its size is 2x0"},
      {endless, "more than 500 scans"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(ErrorOf([&] { Decode(row.file); }),
                AllOf(StartsWith("NAME: error"), HasSubstr(row.message)));
  }
}

TEST(Image, DecodesOrRefusesDamagedFiles) {
  std::vector<std::string> files;
  for (const Sample& sample : LosslessSamples()) files.push_back(sample.file);
  for (const int channels : {1, 3, 4}) {
    const Image image = test::RandomImage(18, 9, channels, /*seed=*/1);
    files.push_back(test::WithExif(test::JpegFile(image), test::ExifOf(6)));
    files.push_back(test::JpegFile(image, /*progressive=*/true));
  }
  constexpr int kTrials = 6000;
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    try {
      const Image image = Decode(test::Damage(files[trial % files.size()], trial),
                                 static_cast<ColorMode>(trial % 3));
      ASSERT_EQ(std::ssize(image.pixels), image.height * image.width * image.channels) << trial;
    } catch (const Error& error) {
      ASSERT_EQ(error.where(), "NAME");
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_LT(refused, kTrials - 500);
}

}  // namespace
}  // namespace doppio
