#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/images/image.h"

// Each File function returns the bytes of an image file.
namespace doppio::test {

Image RandomImage(int64_t height, int64_t width, int64_t channels, uint64_t seed);
// Smooth enough to survive JPEG, and unlike itself under every turn and flip.
Image GradientImage(int64_t height, int64_t width, int64_t channels);

std::span<const uint8_t> BytesOf(std::string_view file);

// By the product's own encoder.
std::string ImageFile(const Image& image, ImageFormat format = ImageFormat::kPng);

// A PNG of any kind, written without libpng.
struct PngContent {
  enum ColorType : uint8_t { kGray = 0, kRgb = 2, kPalette = 3, kGrayAlpha = 4, kRgba = 6 };

  uint32_t height = 1;
  uint32_t width = 1;
  ColorType type = kRgb;
  int depth = 8;
  std::vector<std::vector<uint8_t>> rows;  // As the file holds them; if interlaced, of each pass.
  std::string chunks;                      // Before the pixels.
  bool interlaced = false;
};
std::string PngChunk(std::string_view type, std::string_view data);
std::string PngFile(const PngContent& content);

// At full quality. The channels are grey, BGR, or the inks of CMYK. The first channel has `across`
// x `down` samples for each one of the others, and 0 keeps libjpeg's default.
std::string JpegFile(const Image& image, bool progressive = false, int across = 0, int down = 0);

// EXIF data from their TIFF header on.
std::string ExifOf(int orientation, bool big_endian = false);
std::string WithExif(std::string jpeg, std::string_view exif);

// `bytes` cut at a random place, or with a few of them changed.
std::string Damage(std::string bytes, uint64_t seed);

}  // namespace doppio::test
