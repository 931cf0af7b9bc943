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
};

enum class ColorMode : uint8_t {
  kAsStored,  // One channel for a grey file, else three.
  kColor,
  kGray,
};

// Decodes an image file's bytes and applies its EXIF orientation. Any thread may call it.
// Throws Error, with `name` as its place, for a file that is damaged, cut short or too large.
Image DecodeImage(std::span<const uint8_t> bytes, ColorMode mode, const std::string& name);
Image ReadImage(const std::string& path, ColorMode mode);

// Writes the pixels as channels x height x width. Requires: `planes` holds as many bytes.
void SplitChannels(const Image& image, std::span<uint8_t> planes);
Image MergeChannels(std::span<const uint8_t> planes, int64_t channels, int64_t height,
                    int64_t width);

}  // namespace doppio
