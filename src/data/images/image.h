#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace doppio {

// Rows of interleaved bytes: grey, or blue, green and red.
struct Image {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<uint8_t> pixels;
  // Whether the file shows that the values number classes, which must never be blended.
  bool is_mask = false;
};

enum class ColorMode : uint8_t {
  kAsStored,  // One channel for a grey file, and three for any other.
  kColor,
  kGray,
};

enum class ImageFormat : uint8_t { kJpeg, kPng, kBmp, kPnm, kTiff, kWebp };

// Which byte of a file's 16-bit values became its pixels.
enum class KeptByte : uint8_t {
  kEither,  // The file has 8 bits, or only the values 0 and 65535.
  kHigh,
  kLow,      // Apart from 65535 every value is below 256, so the high bytes would be 0.
  kNeither,  // The file looks like a mask, but also has values above 255.
};

// 16384 x 16384. A header that claims more is refused before anything is allocated.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;

// Decodes an image file's bytes and applies its EXIF orientation. Any thread may call it.
// Throws Error, with `name` as its place, for a file that is damaged, cut short or too large,
// and for one that needs KeptByte::kLow, since it alone cannot tell a mask from a dark picture.
Image DecodeImage(std::span<const uint8_t> bytes, ColorMode mode, const std::string& name);
Image ReadImage(const std::string& path, ColorMode mode);

struct DecodedFile {
  Image image;
  ImageFormat format = ImageFormat::kJpeg;
  // Whether the file itself has the image's channels at 8 bits, and no transparency.
  bool same_channels = false;
  KeptByte kept_byte = KeptByte::kEither;
};

// Decodes like DecodeImage, and also describes the file, for callers that may store its bytes
// instead of its pixels. It allows KeptByte::kLow, so the caller must check that no other image of
// the set has kHigh.
DecodedFile DecodeImageFile(std::span<const uint8_t> bytes, ColorMode mode,
                            const std::string& name);

// Returns `image` as the bytes of a file. JPEG has OpenCV's default quality, 95. Throws Error, with
// `name` as its place, if the format cannot hold the size. Requires: JPEG or PNG, and one channel
// or three.
std::vector<uint8_t> EncodeImage(const Image& image, ImageFormat format, const std::string& name);

// Writes the pixels as channels x height x width. Requires: `planes` holds as many bytes.
void SplitChannels(const Image& image, std::span<uint8_t> planes);
Image MergeChannels(std::span<const uint8_t> planes, int64_t channels, int64_t height,
                    int64_t width);

}  // namespace doppio
