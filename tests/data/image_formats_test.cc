#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tiffio.h>
#include <webp/encode.h>

#include <functional>
#include <string>
#include <vector>

#include "data/images/image.h"
#include "data/images/resize.h"
#include "support/expect_error.h"
#include "support/image_files.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using std::string_literals::operator""s;
using test::ErrorOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct TiffForm {
  int bits = 8;
  int samples = 3;  // Grey or RGB, and then alpha.
  bool planar = false;
  bool tiled = false;
  int compression = COMPRESSION_NONE;
  const char* mode = "w";  // "b" adds big-endian and "8" BigTIFF.
  int orientation = ORIENTATION_TOPLEFT;
  int format = SAMPLEFORMAT_UINT;
};

// In strips or tiles of 16 rows. `value` gives a sample for a row, a column and a channel.
std::string TiffFile(const TiffForm& form, int height, int width,
                     const std::function<int(int, int, int)>& value) {
  const test::TempDir dir;
  TIFF* tiff = TIFFOpen(dir.Path("file").c_str(), form.mode);
  const auto set = [&](int tag, int number) { TIFFSetField(tiff, tag, number); };
  set(TIFFTAG_IMAGELENGTH, height);
  set(TIFFTAG_IMAGEWIDTH, width);
  set(TIFFTAG_BITSPERSAMPLE, form.bits);
  set(TIFFTAG_SAMPLESPERPIXEL, form.samples);
  set(TIFFTAG_SAMPLEFORMAT, form.format);
  set(TIFFTAG_PHOTOMETRIC, form.samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
  set(TIFFTAG_PLANARCONFIG, form.planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
  set(TIFFTAG_COMPRESSION, form.compression);
  set(TIFFTAG_ORIENTATION, form.orientation);
  set(form.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, 16);
  if (form.tiled) set(TIFFTAG_TILEWIDTH, 16);
  const uint16_t alpha = EXTRASAMPLE_UNASSALPHA;
  if (form.samples % 2 == 0) TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &alpha);
  const int planes = form.planar ? form.samples : 1;
  const int columns = form.tiled ? 16 : width;
  uint32_t index = 0;
  for (int plane = 0; plane < planes; ++plane) {
    for (int top = 0; top < height; top += 16) {
      for (int left = 0; left < width; left += columns) {
        std::string block;
        const int step = form.samples / planes;
        const int rows = form.tiled ? 16 : std::min(16, height - top);
        for (int i = 0; i < rows * columns * step; ++i) {
          const int number =
              value(top + i / step / columns, left + i / step % columns, plane + i % step);
          block.append(reinterpret_cast<const char*>(&number), form.bits / 8);
        }
        (form.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip)(tiff, index++, block.data(),
                                                                    std::ssize(block));
      }
    }
  }
  TIFFClose(tiff);
  return dir.Read("file");
}

int Pattern(int y, int x, int channel) { return (y * 7 + x * 3 + channel * 50) % 256; }

// Lossless, from blue, green, red and perhaps alpha.
std::string WebpFile(const Image& image) {
  uint8_t* bytes = nullptr;
  const auto width = static_cast<int>(image.width);
  const size_t size = (image.channels == 4 ? WebPEncodeLosslessBGRA : WebPEncodeLosslessBGR)(
      image.pixels.data(), width, static_cast<int>(image.height),
      width * static_cast<int>(image.channels), &bytes);
  std::string file(bytes, bytes + size);
  WebPFree(bytes);
  return file;
}

Image Decoded(std::string_view file, ColorMode mode = ColorMode::kAsStored) {
  return DecodeImage(test::BytesOf(file), mode, "NAME");
}

TEST(Tiff, GivesThePixelsOfEveryLayout) {
  const std::pair<const char*, TiffForm> cases[] = {
      {"RGB", {}},
      {"grey", {.samples = 1}},
      {"alpha is dropped, not blended", {.samples = 4, .compression = COMPRESSION_LZW}},
      {"grey and alpha", {.samples = 2}},
      {"planes of tiles", {.planar = true, .tiled = true, .mode = "wb8"}},
      {"16 bits", {.bits = 16, .samples = 1, .compression = COMPRESSION_ADOBE_DEFLATE}},
      {"16 bits with alpha, big-endian", {.bits = 16, .samples = 4, .mode = "wb"}},
      {"16 bits in planes", {.bits = 16, .planar = true, .mode = "w8"}},
      {"16 bits in tiles", {.bits = 16, .tiled = true, .compression = COMPRESSION_PACKBITS}},
  };
  for (const auto& [why, form] : cases) {
    const int bits = form.bits;
    const Image image = Decoded(TiffFile(form, 21, 19, [&](int y, int x, int channel) {
      return bits == 8 ? Pattern(y, x, channel) : Pattern(y, x, channel) << 8 | 200;
    }));
    std::vector<uint8_t> expected;
    for (int i = 0; i < 21 * 19; ++i) {
      for (int c = form.samples < 3 ? 0 : 2; c >= 0; --c)
        expected.push_back(Pattern(i / 19, i % 19, c));
    }
    EXPECT_EQ(image.height, 21) << why;
    EXPECT_EQ(image.pixels, expected) << why;
  }
}

TEST(Tiff, IsTurnedAsAPngWithThatOrientation) {
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const Image expected =
        Decoded(test::PngFile({2,
                               3,
                               test::PngContent::kGray,
                               8,
                               {{1, 2, 3}, {4, 5, 6}},
                               test::PngChunk("eXIf", test::ExifOf(orientation))}));
    for (const int bits : {8, 16}) {
      const Image image =
          Decoded(TiffFile({.bits = bits, .samples = 1, .orientation = orientation}, 2, 3,
                           [&](int y, int x, int) { return (3 * y + x + 1) << (bits - 8); }));
      EXPECT_EQ(image.height, expected.height);
      EXPECT_EQ(image.pixels, expected.pixels) << orientation << " in " << bits << " bits";
    }
  }
}

TEST(Tiff, RefusesWhatBytesCannotHold) {
  const std::pair<TiffForm, const char*> cases[] = {
      {{.bits = 32, .format = SAMPLEFORMAT_IEEEFP}, "of floats"},
      {{.bits = 16, .format = SAMPLEFORMAT_INT}, "of signed numbers"},
      {{.bits = 32}, "of 32-bit numbers"},
      {{.samples = 7}, "of 7 bands"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(ErrorOf([&] { Decoded(TiffFile(row.first, 2, 2, Pattern)); }),
                HasSubstr(row.second));
  }
}

TEST(Webp, GivesThePixelsWithoutAlphaAndUpright) {
  const Image image = test::RandomImage(5, 7, 3, /*seed=*/1);
  EXPECT_EQ(Decoded(WebpFile(image)).pixels, image.pixels);
  const std::string faint = WebpFile({1, 2, 4, {0, 100, 200, 9, 30, 20, 10, 255}});
  EXPECT_THAT(Decoded(faint).pixels, ElementsAre(0, 100, 200, 30, 20, 10));
  EXPECT_THAT(Decoded(faint, ColorMode::kGray).pixels, ElementsAre(118, 18));

  // The extended form starts with flags, of which 8 announces EXIF, and the size less one.
  const std::string exif = test::ExifOf(3);
  const std::string body = "WEBPVP8X\x0a\0\0\0\x08\0\0\0\x01\0\0\0\0\0"s + faint.substr(12) +
                           "EXIF" + static_cast<char>(exif.size()) + "\0\0\0"s + exif;
  EXPECT_THAT(Decoded("RIFF"s + static_cast<char>(body.size()) + "\0\0\0"s + body).pixels,
              ElementsAre(30, 20, 10, 0, 100, 200));
}

TEST(TiffAndWebp, AreNeverPaddedAndSurviveDamage) {
  int trial = 0;
  for (const std::string& file :
       {TiffFile({}, 5, 4, Pattern), WebpFile(test::RandomImage(5, 4, 3, /*seed=*/1)),
        TiffFile({.bits = 16, .samples = 1, .tiled = true, .compression = COMPRESSION_LZW}, 5, 4,
                 [](int y, int, int) { return y << 8; })}) {
    for (size_t size = 12; size < file.size(); ++size) {
      ASSERT_THAT(ErrorOf([&] { Decoded(file.substr(0, size)); }), HasSubstr("is cut short"))
          << size << " of " << file.size();
    }
    for (int i = 0; i < 300; ++i) {
      try {
        const Image image = Decoded(test::Damage(file, ++trial));
        ASSERT_EQ(std::ssize(image.pixels), image.height * image.width * image.channels) << trial;
      } catch (const Error& error) {
        ASSERT_EQ(error.where(), "NAME");
      }
    }
  }
}

TEST(Mask, Of16BitsKeepsItsClassesOrIsRefused) {
  const std::vector classes{0, 2, 255, 65535};
  for (const std::string& file :
       {test::PngFile({1, 4, test::PngContent::kGray, 16, {{0, 0, 0, 2, 0, 255, 255, 255}}}),
        TiffFile({.bits = 16, .samples = 1}, 1, 4, [&](int, int x, int) { return classes[x]; }),
        "P5 4 1 65535 \0\0\0\x02\0\xff\xff\xff"s, "P2 4 1 65535 0 2 255 65535"s}) {
    const DecodedFile mask = DecodeImageFile(test::BytesOf(file), ColorMode::kGray, "");
    EXPECT_EQ(mask.kept_byte, KeptByte::kLow);
    EXPECT_THAT(mask.image.pixels, ElementsAre(0, 2, 255, 255));
    for (const ColorMode mode : {ColorMode::kAsStored, ColorMode::kColor, ColorMode::kGray}) {
      EXPECT_THAT(ErrorOf([&] { Decoded(file, mode); }), HasSubstr("would all become 0"));
    }
  }
  EXPECT_THAT(Decoded("P2 2 1 65535 0 65535").pixels, ElementsAre(0, 255));
  EXPECT_THAT(Decoded("P2 2 1 65535 255 256").pixels, ElementsAre(0, 1));
  EXPECT_THAT(ErrorOf([] { Decoded("P2 4 3 65535 0 0 0 0 2 2 2 2 300 300 300 300"); }),
              HasSubstr("classes above 255"));
}

TEST(Mask, WithVocsPaletteGivesItsClassesAndIsNotBlended) {
  const std::string eight =
      "\0\0\0\x80\0\0\0\x80\0\x80\x80\0\0\0\x80\x80\0\x80\0\x80\x80\x80\x80\x80"s;
  const auto file = [&](const std::string& ninth) {
    return test::PngFile(
        {1, 2, test::PngContent::kPalette, 4, {{0x18}}, test::PngChunk("PLTE", eight + ninth)});
  };
  const Image mask = Decoded(file("\x40\0\0"s), ColorMode::kGray);
  EXPECT_THAT(mask.pixels, ElementsAre(1, 8));
  EXPECT_THAT(Resize(mask, {0, 0, 1, 2}, 1, 4).pixels, ElementsAre(1, 1, 8, 8));
  EXPECT_THAT(Decoded(file("\x40\0\0"s)).pixels, ElementsAre(0, 0, 128, 0, 0, 64));
  EXPECT_THAT(Decoded(file("\xc0\xc0\xc0"), ColorMode::kGray).pixels, ElementsAre(38, 192));
}

}  // namespace
}  // namespace doppio
